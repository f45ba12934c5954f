// Decodes, crops and resizes whatever it is given. The last 12 bytes choose the geometry; the rest is the file.
#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "image/jpeg.h"
#include "image/resize.h"

using namespace feedline;

// Every buffer has its exact size, so that the sanitizer sees any step past it.
static std::vector<uint8_t> resized(const std::vector<uint8_t>& image, int height, int width, int channels,
                                    const uint8_t* choice) {
  const int to_height = 1 + choice[4] % 70, to_width = 1 + choice[5] % 70;
  const int top = choice[6] % to_height, left = choice[7] % to_width;
  const Box window{top, left, 1 + choice[8] % (to_height - top), 1 + choice[9] % (to_width - left)};
  const Resizer resizer(height, width, to_height, to_width, window, choice[10] & 1, choice[10] & 2);
  const Box box = resizer.needs();
  const ptrdiff_t stride = ptrdiff_t(width) * channels;
  std::vector<uint8_t> out(size_t(window.height) * window.width * channels);
  resizer.run({image.data() + box.top * stride + box.left * channels, box.height, box.width, channels, stride,
               image.data() + image.size()},
              out.data());
  return out;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 16) return 0;
  const uint8_t* choice = data + size - 12;
  const std::vector<uint8_t> file(data, choice);
  int height = 1 + choice[0], width = 1 + choice[1], channels = 1 + choice[11] % 4;
  std::vector<uint8_t> image;
  use_avx2 = cpu_has_avx2() && choice[10] & 4;
  if (jpeg_size(file.data(), file.size(), height, width)) {
    if (size_t(height) * width > 1 << 18) return 0;
    channels = 3;
    image.resize(size_t(height) * width * 3);
    const int top = choice[0] % height, left = choice[1] % width;
    const Box box{top, left, 1 + choice[2] % (height - top), 1 + choice[3] % (width - left)};
    try {
      Pixels part;
      if (const auto decoder = open_jpeg(file.data(), file.size())) decode_jpeg(*decoder, box, part);
      if (const auto decoder = open_jpeg(file.data(), file.size())) decode_jpeg(*decoder, height, width, image.data());
    } catch (const std::length_error&) {
    }
  } else {
    image.resize(size_t(height) * width * channels);
    for (size_t i = 0; i < image.size(); ++i) image[i] = file[i % file.size()];
  }
  const std::vector<uint8_t> first = resized(image, height, width, channels, choice);
  use_avx2 = cpu_has_avx2() && !use_avx2;
  if (first != resized(image, height, width, channels, choice)) std::abort();

  const Pixels whole{image.data(), height, width, channels, ptrdiff_t(width) * channels, image.data() + image.size()};
  const float ones[4] = {1, 1, 1, 1};
  std::vector<float> floats(image.size());
  std::vector<uint8_t> bytes(image.size());
  normalize(whole, ones, ones, choice[10] & 8, floats.data());
  flip(whole, bytes.data());
  to_planes(image.data(), size_t(height) * width, channels, 1, bytes.data());
  return 0;
}
