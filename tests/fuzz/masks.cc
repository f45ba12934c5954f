#include "masks/masks.h"

#include <cstring>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::vector<int64_t> runs;
  feedline::unpack_runs({reinterpret_cast<const char*>(data), size}, runs);
  if (size < 11) return 0;
  const int64_t height = data[0] % 64, width = data[1] % 64;
  std::vector<int32_t> corners((size - 3) / 4);
  std::memcpy(corners.data(), data + 3, corners.size() * 4);
  for (int32_t& corner : corners) corner >>= data[2] % 32;
  std::vector<uint8_t> mask(height * width);
  feedline::fill_polygon(corners.data(), corners.size() / 2, mask.data(), height, width);
  return 0;
}
