// A run of untrusted bytes, read from the front with every length checked.
#pragma once

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "record files are read in place");

namespace feedline {

[[noreturn]] inline void damaged(const std::string& cause) { throw std::invalid_argument(cause); }
// Out of line, so that the checks that call it stay small enough to be inlined.
[[noreturn, gnu::noinline, gnu::cold]] inline void damaged(const char* cause) { throw std::invalid_argument(cause); }

template <class T>
T load(const uint8_t* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

struct Bytes {
  const uint8_t* data = nullptr;
  size_t size = 0;

  Bytes take(uint64_t count) {
    if (count > size) damaged("the record is damaged: a value runs past its end.");
    const Bytes head{data, count};
    data += count;
    size -= count;
    return head;
  }

  uint64_t big_endian(size_t width) {
    const Bytes digits = take(width);
    uint64_t value = 0;
    for (size_t i = 0; i < width; ++i) value = value << 8 | digits.data[i];
    return value;
  }

  std::string_view text() const { return {reinterpret_cast<const char*>(data), size}; }
};

// Room for the values that a parser has counted.
template <class T>
struct Sink {
  T* data;
  size_t size;

  T* take(size_t count) {
    if (count > size) damaged("the record has more values than were counted.");
    data += count;
    size -= count;
    return data - count;
  }
};

}  // namespace feedline
