// Filters in the time domain.
#include <algorithm>
#include <cmath>

#include "audio.h"

namespace feedline {

namespace {

// `Count` outputs of one phase, which share their weights: they are `up` outputs and `down` inputs apart.
template <int Count>
FEEDLINE_INLINED void dot_products(const Polyphase& filter, int64_t phase, const float* inputs, float* out) {
  typedef float Half __attribute__((vector_size(16)));
  Lanes sums[Count] = {};
  for (int64_t k = 0; k < filter.taps; k += kLanes) {
    const Lanes weights = *reinterpret_cast<const Lanes*>(filter.table + phase * filter.taps + k);
    for (int n = 0; n < Count; ++n) sums[n] += *reinterpret_cast<const Lanes*>(inputs + n * filter.down + k) * weights;
  }
  for (int n = 0; n < Count; ++n) {
    const Lanes& sum = sums[n];
    Half pairs = Half{sum[0], sum[1], sum[2], sum[3]} + Half{sum[4], sum[5], sum[6], sum[7]};
    pairs += Half{pairs[2], pairs[3], pairs[2], pairs[3]};
    out[n * filter.up] = pairs[0] + pairs[1];
  }
}

}  // namespace

FEEDLINE_CLONED void resample(const Polyphase& given, const float* signal, int64_t length, int64_t offset,
                              int64_t first, int64_t count, float* out) {
  constexpr int kAtOnce = 6;
  const Polyphase filter = given;
  const int64_t up = filter.up, down = filter.down, taps = filter.taps, whole_step = down / up, part_step = down % up;
  int64_t phase = first % up, part = first * down % up, start = first * down / up - filter.reach - offset;
  std::vector<float> edge(taps);
  for (int64_t i = 0; i < count;) {  // each turn goes once through the phases
    const bool inside = start >= 0 && start + kAtOnce * down + taps <= length && i + kAtOnce * up <= count;
    for (const int64_t end = std::min(i + up, count); i < end; ++i) {
      if (inside) {
        dot_products<kAtOnce>(filter, phase, signal + start, out + i);
      } else if (start >= 0 && start + taps <= length) {
        dot_products<1>(filter, phase, signal + start, out + i);
      } else {
        for (int64_t k = 0; k < taps; ++k) edge[k] = start + k >= 0 && start + k < length ? signal[start + k] : 0;
        dot_products<1>(filter, phase, edge.data(), out + i);
      }
      phase = phase + 1 == up ? 0 : phase + 1;
      const bool carry = (part += part_step) >= up;
      start += whole_step + carry, part -= carry * up;
    }
    if (inside) i += (kAtOnce - 1) * up, start += (kAtOnce - 1) * down;
  }
}

void recursive_filter(const double* a, const double* b, int64_t size, const double* in, int64_t length, double* out) {
  for (int64_t i = 0; i < length; ++i) {
    double sum = b[0] * in[i];
    for (int64_t k = std::min(size - 1, i); k > 0; --k) sum = sum + b[k] * in[i - k] - a[k] * out[i - k];
    out[i] = std::abs(sum) < 1e-200 ? 0 : sum;  // silence would decay into subnormal numbers, which are slow
  }
}

void delay_line(const double* in, const double* delays, int64_t length, double feedback, bool lag, bool quadratic,
                double* out) {
  std::vector<double> line(length);
  for (int64_t i = 0; i < length; ++i) {
    if (lag) line[i] = in[i] + (i ? feedback * out[i - 1] : 0);
    const double delay = delays[i] >= 0 ? std::min<double>(delays[i], length) : 0, part = delay - std::floor(delay);
    const int64_t at = i - static_cast<int64_t>(delay);
    const auto before = [&](int64_t steps) { return at >= steps ? line[at - steps] : 0; };
    const double slope = before(1) - before(0), bend = quadratic ? (before(2) - before(0)) / 2 - slope : 0;
    out[i] = before(0) + (slope + bend * (part - 1)) * part;
    if (!lag) line[i] = in[i] + feedback * out[i];
  }
}

}  // namespace feedline
