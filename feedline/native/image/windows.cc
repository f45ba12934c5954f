#include "windows.h"

#include "kernels.h"

#ifdef FEEDLINE_X86

namespace feedline {

Windows::Windows(Extent source, const Taps& columns)
    : channels_(source.channels), row_(source.row()), count_(columns.first.size() * channels_) {
  const int channels = source.channels, width = columns.first.size(), last_window = source.row() - kBytes;
  const bool weighted = !columns.weights.empty();
  const int most_outputs = kBytes / (channels << weighted), most_inputs = kBytes / channels;
  const int *first = columns.first.data(), *count = columns.count.data();
  const int32_t* weights = columns.weights.data();
  runs_.reserve(width / most_outputs + 1);
  for (int x = 0, end; x < width;) {
    int low = first[x], high = low + count[x];
    for (end = x + 1; end < std::min(width, x + most_outputs); ++end) {
      const int lower = std::min(low, first[end]), higher = std::max(high, first[end] + count[end]);
      if (higher - lower > most_inputs) break;
      low = lower, high = higher;
    }
    Run& run = runs_.emplace_back();
    const int from = std::min(low * channels, last_window);
    run.from = from, run.to = size_t(x) * channels;
    for (int at = 0; x < end; ++x) {
      const int start = first[x] * channels - from;
      if (!weighted) {
        for (int c = 0; c < channels; ++c) run.picks[at++] = start + c;
        continue;
      }
      const int a = weights[2 * x], b = weights[2 * x + 1], a_high = std::min(a >> 4, 127),
                b_high = std::min(b >> 4, 127);
      const uint16_t highs = a_high | b_high << 8, lows = (a - 16 * a_high) | (b - 16 * b_high) << 8;
      uint16_t picks = start | (start + (count[x] - 1) * channels) << 8;
      for (int c = 0; c < channels; ++c, at += 2, picks += 0x101)
        std::memcpy(run.picks + at, &picks, 2), std::memcpy(run.high + at, &highs, 2),
            std::memcpy(run.low + at, &lows, 2);
    }
  }
}

size_t Windows::pick(const uint8_t* in, const uint8_t* next, uint8_t* out) const {
  const Run *run = runs_.data(), *const last = run + runs_.size(), *end = last;
  while (end > run && end[-1].to + kBytes > count_) --end;
  for (size_t at = 0; at < row_; at += 64) __builtin_prefetch(next + at);
#pragma GCC unroll 4
  for (; run < end; ++run)
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + run->to),
                     _mm_shuffle_epi8(sixteen_at(in + run->from), sixteen_at(run->picks)));
  return (end < last ? end->to : count_) / channels_;
}

void Windows::widen(const uint8_t* const* in, const uint8_t* const* next, int16_t* out, size_t to_stride) const {
  const uint8_t* const rows[kRows] = {in[0], in[1], in[2], in[3]};
  size_t turn = 0;
  for (const Run& run : runs_) {
    const __m256i picks = _mm256_broadcastsi128_si256(sixteen_at(run.picks));
    const __m256i high = _mm256_broadcastsi128_si256(sixteen_at(run.high)),
                  low = _mm256_broadcastsi128_si256(sixteen_at(run.low));
    const size_t from = run.from;
    int16_t* to = out + run.to;
    __builtin_prefetch(next[turn++ % kRows] + from);
#pragma GCC unroll 2
    for (int row = 0; row < kRows; row += 2) {
      const __m256i taps =
          _mm256_shuffle_epi8(_mm256_set_m128i(sixteen_at(rows[row + 1] + from), sixteen_at(rows[row] + from)), picks);
      const __m256i sums =
          _mm256_add_epi16(_mm256_maddubs_epi16(taps, high), _mm256_srli_epi16(_mm256_maddubs_epi16(taps, low), 4));
      _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(to + (row + 1) * to_stride),
                           reinterpret_cast<__m128i*>(to + row * to_stride), sums);
    }
  }
}

}  // namespace feedline

#endif
