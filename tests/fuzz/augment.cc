// Runs every augmentation kernel on buffers of exactly the promised size, with any matrix, factor and filter.
#include "augment/augment.h"

#include <vector>

using namespace feedline::augment;

namespace {

struct Input {
  const uint8_t* data;
  size_t size, at = 0;

  uint8_t byte() { return data[at++ % size]; }

  template <typename T>
  std::vector<T> values(size_t count) {
    std::vector<T> result(count);
    std::generate_n(reinterpret_cast<uint8_t*>(result.data()), count * sizeof(T), [this] { return byte(); });
    return result;
  }

  std::vector<int32_t> positions(size_t count, int limit) {
    std::vector<int32_t> result(count);
    for (int32_t& position : result) position = byte() % limit;
    return result;
  }
};

template <typename T>
void sample(Input& input, Extent from, Extent to, const double* matrix) {
  const auto image = input.values<T>(from.height * from.row()), fill = input.values<T>(from.channels);
  std::vector<T> out(to.height * to.row()), same(image.size());
  for (int taps : {1, 2, 4}) warp(image.data(), from, matrix, taps, fill.data(), to, out.data());
  const int count = 1 + input.byte() % 5;
  const auto rows = input.positions(to.height * count, from.height);
  const auto columns = input.positions(to.width * count, from.width);
  const auto down = input.values<float>(rows.size()), across = input.values<float>(columns.size());
  const Filter vertical{rows.data(), down.data(), count}, horizontal{columns.data(), across.data(), count};
  resample(image.data(), from, vertical, horizontal, to, out.data());
  for (float weight : {0.f, across[0]})
    combine(image.data(), down[0], image.data(), weight, down.back(), image.size(), same.data());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 16) return 0;
  Input input{data, size};
  const Extent from{1 + input.byte() % 24, 1 + input.byte() % 40, 1 + input.byte() % 6};
  const Extent to{1 + input.byte() % 24, 1 + input.byte() % 40, from.channels};
  const bool modest = input.byte() % 2;  // raw bits seldom make a matrix that lands near the image
  auto matrix = input.values<double>(9);
  if (modest)
    for (double& entry : matrix) entry = int8_t(input.byte()) / 16.0;
  sample<uint8_t>(input, from, to, matrix.data());
  sample<float>(input, from, to, matrix.data());

  const size_t pixels = size_t(from.height) * from.width;
  const float factor = input.values<float>(1)[0];
  const auto image = input.values<uint8_t>(pixels * from.channels), tables = input.values<uint8_t>(256 * from.channels);
  std::vector<uint8_t> out(image.size()), grey(pixels);
  std::vector<int64_t> counts(tables.size());
  look_up(image.data(), pixels, from.channels, tables.data(), out.data());
  histogram(image.data(), pixels, from.channels, counts.data());
  sharpen(image.data(), from, factor, out.data());
  if (from.channels == 3) {
    to_grey(image.data(), pixels, grey.data());
    saturate(image.data(), pixels, factor, out.data());
    turn_hue(image.data(), pixels, input.values<uint16_t>(1)[0], out.data());
  }
  return 0;
}
