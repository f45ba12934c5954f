// What comes out, or that it fails, does not depend on the sizes in which it is asked for.
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "inflate/inflate.h"

static std::string unpacked(std::string_view data, size_t step) {
  feedline::Inflater inflater;
  inflater.feed(data);
  inflater.feed({});
  std::string all;
  std::vector<uint8_t> piece(step);
  try {
    while (const size_t count = inflater.read(piece.data(), step)) all.append(piece.begin(), piece.begin() + count);
  } catch (const std::runtime_error& damage) {
    return damage.what();
  }
  return all;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view all(reinterpret_cast<const char*>(data), size);
  if (unpacked(all, 1 << 16) != unpacked(all, 1 + size % 1000)) std::abort();
  return 0;
}
