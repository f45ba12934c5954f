#include "audio/audio.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 26) return 0;
  const int channels = (data[20] >> 1 & 7) + 1, length = data[24] << 8 | data[25];
  std::vector<float> out(channels * length);
  feedline::decode_flac(data, size, channels, length, out.data());
  return 0;
}
