// Separable filters in float32. Each works down first, a whole row at a time, and then across.
#include <cmath>
#include <numeric>

#include "kernels.h"

namespace feedline {
namespace {

// out[i] = the sum over k of rows[k][i] * weights[k]. A run of sums stays in registers through all the taps.
template <typename T>
FEEDLINE_INLINE void weigh_rows(const T* const* rows, const float* weights, int count, size_t length, float* __restrict out) {
  constexpr size_t kRun = 32;
  for (size_t start = 0; length >= kRun && start < length; start += kRun) {
    const size_t at = std::min(start, length - kRun);
    float sums[kRun] = {};
    for (int k = 0; k < count; ++k) {
      const T* __restrict row = rows[k] + at;
#pragma GCC unroll 1
      for (size_t i = 0; i < kRun; ++i) sums[i] += row[i] * weights[k];
    }
    std::memcpy(out + at, sums, sizeof sums);
  }
  for (size_t i = 0; length < kRun && i < length; ++i) {
    out[i] = 0;
    for (int k = 0; k < count; ++k) out[i] += rows[k][i] * weights[k];
  }
}

// Four channels at a time; what spills over is overwritten or unused.
template <int Count>
FEEDLINE_INLINE void weigh_columns(const float* __restrict line, Filter columns, Extent to, float* __restrict out) {
  const size_t count = Count ? Count : columns.count, channels = to.channels;
  const auto four_channels = [&](size_t x, size_t c) __attribute__((always_inline)) {
    Four sum = {};
    for (size_t k = 0; k < count; ++k)
      sum += four_at(line + columns.source[x * count + k] * channels + c) * columns.weights[x * count + k];
    std::memcpy(out + x * channels + c, &sum, sizeof sum);
  };
  for (size_t x = 0; channels <= 4 && x < size_t(to.width); ++x) four_channels(x, 0);
  for (size_t x = 0; channels > 4 && x < size_t(to.width); ++x)
    for (size_t c = 0; c < channels; c += 4) four_channels(x, c);
}

template <typename T>
FEEDLINE_INLINE void resample_any(const T* in, Extent from, size_t stride, Filter rows, Filter columns, Extent to, T* out) {
  const size_t length = to.row();
  std::vector<float> wide(from.row() + 4), narrow(length + 4);
  std::vector<const T*> taps(rows.count);
  for (size_t y = 0; y < size_t(to.height); ++y, out += length) {
    for (int k = 0; k < rows.count; ++k) taps[k] = in + rows.source[y * rows.count + k] * stride;
    weigh_rows(taps.data(), rows.weights + y * rows.count, rows.count, from.row(), wide.data());
    if (columns.count == 2) weigh_columns<2>(wide.data(), columns, to, narrow.data());
    else if (columns.count == 3) weigh_columns<3>(wide.data(), columns, to, narrow.data());
    else if (columns.count == 4) weigh_columns<4>(wide.data(), columns, to, narrow.data());
    else weigh_columns<0>(wide.data(), columns, to, narrow.data());
    const float* __restrict result = narrow.data();
    for (size_t i = 0; i < length; ++i) store(result[i], out[i]);
  }
}

std::vector<float> weights_of(Gaussian gaussian) {
  std::vector<double> heights(gaussian.size);
  for (int k = 0; k < gaussian.size; ++k) {
    const double distance = (k - gaussian.size / 2) / gaussian.sigma;
    heights[k] = std::exp(-0.5 * (distance * distance));
  }
  const double sum = std::accumulate(heights.begin(), heights.end(), 0.0);
  std::vector<float> weights;
  for (double height : heights) weights.push_back(float(height / sum));
  // Weights this small change no level, and their products would be slow subnormal numbers.
  while (weights.front() < 1e-18f) weights.erase(weights.begin()), weights.pop_back();
  return weights;
}

}  // namespace

FEEDLINE_CLONES void resample(const uint8_t* in, Extent from, size_t stride, Filter rows, Filter columns, Extent to,
                              uint8_t* out) {
  resample_any(in, from, stride, rows, columns, to, out);
}

FEEDLINE_CLONES void resample(const float* in, Extent from, size_t stride, Filter rows, Filter columns, Extent to,
                              float* out) {
  resample_any(in, from, stride, rows, columns, to, out);
}

FEEDLINE_CLONES void blur(const Pixels& source, Gaussian across, Gaussian down, uint8_t* out) {
  const std::vector<float> wide = weights_of(across), high = weights_of(down);
  const int reach = wide.size() / 2, count = high.size(), kept = std::min(count, source.height);
  const size_t length = source.row(), channels = source.channels;
  std::vector<float> ring(kept * length), line(length + 2 * reach * channels), sums(length);
  float* middle = line.data() + reach * channels;
  std::vector<const float*> rows(count), columns(wide.size());
  for (size_t k = 0; k < wide.size(); ++k) columns[k] = line.data() + k * channels;
  std::vector<std::pair<float*, const float*>> margins;
  for (int step = 1; step <= reach; ++step)
    for (int x : {-step, source.width - 1 + step})
      for (size_t c = 0; c < channels; ++c)
        margins.emplace_back(middle + x * ptrdiff_t(channels) + c, middle + bordered(x, source.width, kReflect) * channels + c);
  for (int y = 0, converted = 0; y < source.height; ++y, out += length) {
    for (; converted < std::min(source.height, y + count / 2 + 1); ++converted)
      std::copy_n(source.at(converted), length, &ring[converted % kept * length]);
    for (int k = 0; k < count; ++k) {
      const int at = y + k - count / 2;
      rows[k] = &ring[(unsigned(at) < unsigned(source.height) ? at : bordered(at, source.height, kReflect)) % kept * length];
    }
    weigh_rows(rows.data(), high.data(), count, length, middle);
    for (const auto& [to, from] : margins) *to = *from;
    weigh_rows(columns.data(), wide.data(), wide.size(), length, sums.data());
    const float* __restrict result = sums.data();
    for (size_t i = 0; i < length; ++i) store(result[i], out[i]);
  }
}

}  // namespace feedline
