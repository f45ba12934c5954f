#include "mind.h"

#include <algorithm>

namespace feedline {
namespace {

int64_t sign_extended(uint64_t bits, size_t width) {
  const unsigned spare = 64 - 8 * width;
  return static_cast<int64_t>(bits << spare) >> spare;
}

Scalar integer(int64_t value) { return {Scalar::kInteger, value, static_cast<double>(value), {}}; }

template <class Real>
Scalar real(Bytes& in) {
  const uint64_t bits = in.big_endian(sizeof(Real));
  return {Scalar::kReal, 0, load<Real>(reinterpret_cast<const uint8_t*>(&bits)), {}};
}

Scalar next_scalar(Bytes& in) {
  const uint8_t tag = in.big_endian(1);
  if (tag < 0x80 || tag >= 0xE0) return integer(static_cast<int8_t>(tag));
  if (tag >= 0xA0 && tag <= 0xBF) return {Scalar::kText, 0, 0, in.take(tag & 31)};
  if (tag >= 0xD9 && tag <= 0xDB) return {Scalar::kText, 0, 0, in.take(in.big_endian(1 << (tag - 0xD9)))};
  if (tag >= 0xD0 && tag <= 0xD3) return integer(sign_extended(in.big_endian(1 << (tag & 3)), 1 << (tag & 3)));
  if (tag >= 0xCC && tag <= 0xCF) {
    const uint64_t value = in.big_endian(1 << (tag & 3));
    return value >> 63 ? Scalar{Scalar::kReal, 0, static_cast<double>(value), {}} : integer(value);
  }
  if (tag == 0xCA) return real<float>(in);
  if (tag == 0xCB) return real<double>(in);
  if (tag == 0xC2 || tag == 0xC3) return integer(tag & 1);
  if (tag != 0xC0) damaged("the record is damaged: a scalar field holds no number or string.");
  return {};
}

}  // namespace

void find_scalars(Bytes raw, const std::vector<std::string>& names, Scalar* found) {
  std::fill_n(found, names.size(), Scalar{});
  const uint8_t tag = raw.big_endian(1);
  if (tag >> 4 != 8 && tag != 0xDE && tag != 0xDF) damaged("the record is damaged: its scalar fields are no map.");
  for (uint64_t left = tag >> 4 == 8 ? tag & 15 : raw.big_endian(tag == 0xDE ? 2 : 4); left; --left) {
    const std::string_view name = next_scalar(raw).text.text();
    const Scalar value = next_scalar(raw);
    const auto at = std::lower_bound(names.begin(), names.end(), name);
    if (at != names.end() && *at == name) found[at - names.begin()] = value;
  }
}

void split_blob(Bytes blob, size_t count, Bytes* fields) {
  for (size_t i = 0; i < count; ++i) fields[i] = blob.take(count == 1 ? blob.size : blob.big_endian(8));
  if (count && blob.size) damaged("the record is damaged: there are bytes after its last field.");
}

size_t count_packed(Bytes packed) {
  const uint64_t count = packed.big_endian(4);
  packed.take(count + (count + 3) / 4);
  return count;
}

void unpack_ints(Bytes packed, Sink<int64_t>& sink) {
  const uint64_t count = packed.big_endian(4);
  const uint8_t* codes = packed.take((count + 3) / 4).data;
  int64_t* out = sink.take(count);
  for (size_t i = 0; i < count; ++i) {
    const size_t width = size_t{1} << (codes[i / 4] >> (6 - i % 4 * 2) & 3);
    const bool whole_word = packed.size >= 8;
    const uint8_t* at = packed.take(width).data;
    uint64_t bits = 0;
    if (whole_word) bits = load<uint64_t>(at);
    else std::memcpy(&bits, at, width);
    out[i] = sign_extended(bits, width);
  }
  if (packed.size) damaged("the record is damaged: there are bytes after an array's last element.");
}

std::string pack_ints(const int64_t* values, size_t count) {
  std::string out(4 + (count + 3) / 4, '\0');
  for (int i = 0; i < 4; ++i) out[i] = static_cast<char>(count >> (24 - 8 * i));
  for (size_t i = 0; i < count; ++i) {
    unsigned code = 0;
    while (sign_extended(values[i], 1 << code) != values[i]) ++code;
    out[4 + i / 4] |= static_cast<char>(code << (6 - i % 4 * 2));
    out.append(reinterpret_cast<const char*>(values + i), 1 << code);
  }
  return out;
}

}  // namespace feedline
