#include "resize.h"

#include <array>
#include <optional>

#include "kernels.h"
#include "windows.h"

namespace feedline {
namespace {

constexpr int kBand = 4;    // rows that go across together
constexpr int kSlack = 64;  // bytes or items that a vector step may pass the end of a buffer of ours by

// The horizontal pass. Plain sums keep 7 bits of their fraction; fine ones are rounded to bytes.
template <typename Out, int Channels>
void across_as(const uint8_t* __restrict in, const Taps& taps, int channels, Out* __restrict out) {
  const size_t step = Channels ? Channels : channels;
  for (size_t x = 0; x < taps.first.size(); ++x) {
    const uint8_t* pixel = in + taps.first[x] * step;
    const int32_t* weights = &taps.weights[x * taps.most];
    for (size_t c = 0; c < step; ++c) {
      int32_t sum = 0;
      for (int k = 0; k < taps.count[x]; ++k) sum += pixel[k * step + c] * weights[k];
      *out++ = sizeof(Out) == 1 ? std::clamp((sum + (1 << (kFineBits - 1))) >> kFineBits, 0, 255) : sum >> 4;
    }
  }
}

template <typename Out>
void across(const uint8_t* in, const Taps& taps, int channels, Out* out) {
  (channels == 3 ? across_as<Out, 3> : channels == 1 ? across_as<Out, 1> : across_as<Out, 0>)(in, taps, channels, out);
}

void blend(const int16_t* __restrict upper, const int16_t* __restrict lower, int16_t a, int16_t b, size_t from,
           size_t count, uint8_t* __restrict out) {
  for (size_t i = from; i < count; ++i) out[i] = (((upper[i] * a) >> 16) + ((lower[i] * b) >> 16) + 2) >> 2;
}

void down(const uint8_t* rows, size_t stride, const int32_t* weights, int taps, size_t from, size_t count,
          uint8_t* __restrict out) {
  for (size_t start = from; start < count; start += 64) {
    const size_t length = std::min<size_t>(64, count - start);
    int32_t sums[64];
    std::fill_n(sums, length, 1 << (kFineBits - 1));
    for (int k = 0; k < taps; ++k)
      for (size_t i = 0; i < length; ++i) sums[i] += rows[k * stride + start + i] * weights[k];
    for (size_t i = 0; i < length; ++i) out[start + i] = std::clamp(sums[i] >> kFineBits, 0, 255);
  }
}

#ifdef FEEDLINE_X86

// A multiply-add takes two weights of 16 bits. So each two fine weights become a pair of `w >> 8` and one of `w & 255`.
void split(const int32_t* weights, int count, int32_t* out) {
  const auto pair = [](int32_t a, int32_t b) { return int32_t((a & 0xFFFF) | uint32_t(b) << 16); };
  for (int k = 0; k < count; k += 2)
    out[k] = pair(weights[k] >> 8, weights[k + 1] >> 8), out[k + 1] = pair(weights[k] & 255, weights[k + 1] & 255);
}

FEEDLINE_AVX2 FEEDLINE_INLINE __m256i rounded(__m256i high, __m256i low) {
  const __m256i sum = _mm256_add_epi32(_mm256_slli_epi32(high, 8), low);
  return _mm256_srai_epi32(_mm256_add_epi32(sum, _mm256_set1_epi32(1 << (kFineBits - 1))), kFineBits);
}

// The horizontal pass of Pillow's filters for a band of RGB rows. Each half of a vector has one row's sums.
class AcrossRgb {
 public:
  explicit AcrossRgb(const Taps& taps)
      : taps_(taps),
        pairs_((*std::max_element(taps.count.begin(), taps.count.end()) + 1) / 2),
        sums_(16 * (taps.first.size() + 3)) {
    std::fill_n(sums_.data() + 16 * taps.first.size(), 16 * 3, 0);
    weights_.resize(2 * taps.first.size() * pairs_);
    for (size_t x = 0; x < taps.first.size(); ++x)
      split(&taps.weights[x * taps.most], 2 * pairs_, &weights_[2 * x * pairs_]);
  }

  // How far past a row's last pixel it reads.
  size_t overrun() const { return 6 * pairs_ + 16; }

  void run(const uint8_t* const* rows, uint8_t* out, size_t to_stride) const {
    constexpr std::array kUnrolled{&AcrossRgb::weigh<0>, &AcrossRgb::weigh<1>, &AcrossRgb::weigh<2>,
                                   &AcrossRgb::weigh<3>, &AcrossRgb::weigh<4>, &AcrossRgb::weigh<5>,
                                   &AcrossRgb::weigh<6>};
    (this->*kUnrolled[size_t(pairs_) < kUnrolled.size() ? pairs_ : 0])(rows);
    deal(out, to_stride);
  }

 private:
  template <int Pairs>
  FEEDLINE_AVX2 void weigh(const uint8_t* const* in) const {
    auto* sums = reinterpret_cast<__m256i*>(sums_.data());
    const __m256i front =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
    const __m256i back =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1));
    const uint8_t* const rows[kBand] = {in[0], in[1], in[2], in[3]};
    const int32_t* weights = weights_.data();
    const int pairs = Pairs ? Pairs : pairs_;
    for (const int first : taps_.first) {
      __m256i even_high{}, even_low{}, odd_high{}, odd_low{};  // for the rows 0 and 2, and 1 and 3
      size_t at = 3 * size_t(first);
#pragma GCC unroll 3
      for (int k = 0; k < pairs; k += 2, at += 12) {
        const __m256i even = _mm256_set_m128i(sixteen_at(rows[2] + at), sixteen_at(rows[0] + at));
        const __m256i odd = _mm256_set_m128i(sixteen_at(rows[3] + at), sixteen_at(rows[1] + at));
#pragma GCC unroll 2
        for (int half = 0; half < 2; ++half, weights += 2) {
          if (k + half == pairs) break;
          const __m256i high = _mm256_set1_epi32(weights[0]), low = _mm256_set1_epi32(weights[1]);
          const __m256i evens = _mm256_shuffle_epi8(even, half ? back : front),
                        odds = _mm256_shuffle_epi8(odd, half ? back : front);
          even_high = added(even_high, evens, high), even_low = added(even_low, evens, low);
          odd_high = added(odd_high, odds, high), odd_low = added(odd_low, odds, low);
        }
      }
      _mm256_store_si256(sums++, _mm256_packs_epi32(rounded(even_high, even_low), rounded(odd_high, odd_low)));
    }
  }

  FEEDLINE_AVX2 static FEEDLINE_INLINE __m256i added(__m256i sums, __m256i taps, __m256i weights) {
    sums = _mm256_add_epi32(sums, _mm256_madd_epi16(taps, weights));
    asm("" : "+x"(sums));  // else the compiler reorders the additions, and runs out of registers
    return sums;
  }

  // Deals the sums out to their rows, four outputs at a time.
  FEEDLINE_AVX2 void deal(uint8_t* out, size_t to_stride) const {
    const __m256i tight =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
    const auto* sums = reinterpret_cast<const __m256i*>(sums_.data());
    for (const __m256i* end = sums + taps_.first.size(); sums < end; sums += 4, out += 12) {
      const __m256 a = __m256(_mm256_packus_epi16(sums[0], sums[1])), b = __m256(_mm256_packus_epi16(sums[2], sums[3]));
      const auto row = [=](int y) { return reinterpret_cast<__m128i*>(out + y * to_stride); };
      _mm256_storeu2_m128i(row(2), row(0), _mm256_shuffle_epi8(__m256i(_mm256_shuffle_ps(a, b, 0x88)), tight));
      _mm256_storeu2_m128i(row(3), row(1), _mm256_shuffle_epi8(__m256i(_mm256_shuffle_ps(a, b, 0xDD)), tight));
    }
  }

  const Taps& taps_;
  int pairs_;
  std::vector<int32_t> weights_;  // of each output, as `split` gives them
  Lines<int16_t> sums_;           // of each output, four for each row
};

FEEDLINE_AVX2 size_t blend_avx2(const int16_t* upper, const int16_t* lower, int16_t a, int16_t b, size_t count,
                                uint8_t* out) {
  const auto mixed = [=](size_t i) FEEDLINE_AVX2 {
    const __m256i top = _mm256_mulhi_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(upper + i)), _mm256_set1_epi16(a));
    const __m256i bottom = _mm256_mulhi_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(lower + i)), _mm256_set1_epi16(b));
    return _mm256_srai_epi16(_mm256_add_epi16(_mm256_add_epi16(top, bottom), _mm256_set1_epi16(2)), 2);
  };
  size_t i = 0;
  for (; i + 32 <= count; i += 32)
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + i),
                        _mm256_permute4x64_epi64(_mm256_packus_epi16(mixed(i), mixed(i + 16)), 0xD8));
  return i;
}

FEEDLINE_AVX2 size_t down_avx2(const uint8_t* rows, size_t stride, const int32_t* weights, int taps, size_t count,
                               uint8_t* out) {
  const __m256i zero = _mm256_setzero_si256();
  if (count < 32) return 0;
  thread_local std::vector<int32_t> kept;
  kept.resize(std::max<size_t>(kept.size(), taps + 1));
  int32_t* const pairs = kept.data();
  split(weights, taps, pairs);
  for (size_t start = 0; start < count; start += 32) {
    const size_t i = std::min(start, count - 32);
    __m256i high[4] = {zero, zero, zero, zero}, low[4] = {zero, zero, zero, zero};
    for (int k = 0; k < taps; k += 2) {  // after an odd last tap comes a weight of 0
      const __m256i a = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(rows + k * stride + i));
      const __m256i b = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(rows + std::min(k + 1, taps - 1) * stride + i));
      const __m256i left = _mm256_unpacklo_epi8(a, b), right = _mm256_unpackhi_epi8(a, b);
      const __m256i parts[4] = {_mm256_unpacklo_epi8(left, zero), _mm256_unpackhi_epi8(left, zero),
                                _mm256_unpacklo_epi8(right, zero), _mm256_unpackhi_epi8(right, zero)};
      const __m256i w_high = _mm256_set1_epi32(pairs[k]), w_low = _mm256_set1_epi32(pairs[k + 1]);
      for (int j = 0; j < 4; ++j) {
        high[j] = _mm256_add_epi32(high[j], _mm256_madd_epi16(parts[j], w_high));
        low[j] = _mm256_add_epi32(low[j], _mm256_madd_epi16(parts[j], w_low));
      }
    }
    for (int j = 0; j < 4; ++j) high[j] = rounded(high[j], low[j]);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + i),
                        _mm256_packus_epi16(_mm256_packs_epi32(high[0], high[1]), _mm256_packs_epi32(high[2], high[3])));
  }
  return count;
}

#endif

// The horizontal pass of Pillow's filters.
class Across {
 public:
  Across([[maybe_unused]] int channels, const Taps& taps) : taps_(taps) {
#ifdef FEEDLINE_X86
    if (simd && channels == 3) rgb_.emplace(taps);
#endif
  }

  // The band of rows from `top` on, as far as the source goes. `out` needs room for a whole band, with `kSlack` a row.
  void run(const Pixels& source, int top, uint8_t* out, size_t to_stride) {
#ifdef FEEDLINE_X86
    if (rgb_) {
      const size_t reach = source.row() + rgb_->overrun();
      const uint8_t* rows[kBand];
      for (int i = 0; i < kBand; ++i) {
        rows[i] = source.at(std::min(top + i, source.height - 1));
        if (size_t(source.end - rows[i]) >= reach) continue;
        padded_.resize(kBand * reach);
        rows[i] = static_cast<uint8_t*>(std::memcpy(&padded_[i * reach], rows[i], source.row()));
      }
      return rgb_->run(rows, out, to_stride);
    }
#endif
    for (int y = top; y < std::min(top + kBand, source.height); ++y, out += to_stride)
      across(source.at(y), taps_, source.channels, out);
  }

 private:
  const Taps& taps_;
#ifdef FEEDLINE_X86
  std::optional<AcrossRgb> rgb_;
  std::vector<uint8_t> padded_;  // copies of rows that are too near the end of their memory
#endif
};

}  // namespace

Resizer::Resizer(Extent from, Scaling scaling, Box window, bool mirrored)
    : scaling_(scaling),
      shrinking_(from.height >= scaling.height && from.width >= scaling.width),
      rows_({from.height, scaling.height, window.top, window.height, false, true}, scaling.interpolation, shrinking_),
      columns_({from.width, scaling.width, window.left, window.width, mirrored, false}, scaling.interpolation, shrinking_) {}

void Resizer::run(const Pixels& source, uint8_t* out) const {
  switch (scaling_.interpolation) {
    case kNearest:
    case kCentre:
      return pick(source, out);
    case kLinear:
      return run_linear(source, out);
    case kCubic:
    case kArea: {
      const auto filter = [](const Taps& taps) { return Filter{taps.positions.data(), taps.fractions.data(), taps.most}; };
      const Extent to{int(rows_.first.size()), int(columns_.first.size()), source.channels};
      return resample(source.data, source, source.stride, filter(rows_), filter(columns_), to, out);
    }
    default:
      return scaling_.down_first ? run_down_first(source, out) : run_across_first(source, out);
  }
}

void Resizer::pick(const Pixels& source, uint8_t* out) const {
  const size_t width = columns_.first.size(), channels = source.channels, count = width * channels;
  const int* __restrict columns = columns_.first.data();
#ifdef FEEDLINE_X86
  std::optional<Windows> windows;
  if (Windows::suit(source)) windows.emplace(source, columns_);
#endif
  for (size_t y = 0; y < rows_.first.size(); ++y, out += count) {
    if (y && rows_.first[y] == rows_.first[y - 1]) {
      std::memcpy(out, out - count, count);
      continue;
    }
    const uint8_t* __restrict in = source.at(rows_.first[y]);
    uint8_t* __restrict row = out;
    size_t x = 0;
#ifdef FEEDLINE_X86
    if (windows) x = windows->pick(in, source.at(rows_.first[std::min(y + 2, rows_.first.size() - 1)]), row);
#endif
    for (; channels == 1 && x < width; ++x) row[x] = in[columns[x]];
    for (; channels == 3 && x < width; ++x) std::memcpy(row + 3 * x, in + 3 * size_t(columns[x]), 3);
    for (; x < width; ++x) std::memcpy(row + x * channels, in + columns[x] * channels, channels);
  }
}

// Each source row that is needed goes across once, in its turn, into a ring of two bands of rows.
void Resizer::run_linear(const Pixels& source, uint8_t* out) const {
  const size_t height = rows_.first.size(), count = columns_.first.size() * source.channels;
  std::vector<const uint8_t*> needed;
  std::vector<int> turns(height);  // of each output row's last source row
  needed.reserve(2 * height + 2 * kBand);
  for (int y = 0, last = -1; y < int(height); turns[y++] = needed.size() - 1)
    for (int row = std::max(rows_.first[y], last + 1); row < rows_.first[y] + rows_.count[y]; last = row++)
      needed.push_back(source.at(row));
  needed.resize(needed.size() + 2 * kBand, needed.back());

  const size_t stride = (count + kSlack) / 32 * 32;
  const Lines<int16_t> ring(2 * kBand * stride);
  const auto row = [&](size_t turn) { return ring.data() + turn % (2 * kBand) * stride; };
#ifdef FEEDLINE_X86
  static_assert(kBand == Windows::kRows);
  std::optional<Windows> windows;
  if (Windows::suit(source)) windows.emplace(source, columns_);
#endif
  const auto widen = [&](size_t turn) {
#ifdef FEEDLINE_X86
    if (windows) return windows->widen(&needed[turn], &needed[turn + kBand], row(turn), stride);
#endif
    for (size_t i = turn; i < turn + kBand; ++i) across(needed[i], columns_, source.channels, row(i));
  };
  for (size_t y = 0, made = 0; y < height; ++y, out += count) {
    for (; made <= size_t(turns[y]); made += kBand) widen(made);
    const int16_t *upper = row(turns[y] + 1 - rows_.count[y]), *lower = row(turns[y]);
    const int16_t a = rows_.weights[2 * y], b = rows_.weights[2 * y + 1];
    size_t done = 0;
#ifdef FEEDLINE_X86
    if (simd) done = blend_avx2(upper, lower, a, b, count, out);
#endif
    blend(upper, lower, a, b, done, count, out);
  }
}

void Resizer::down_to(size_t y, const uint8_t* rows, size_t stride, size_t count, uint8_t* out) const {
  const int32_t* weights = &rows_.weights[y * rows_.most];
  size_t done = 0;
#ifdef FEEDLINE_X86
  if (simd) done = down_avx2(rows, stride, weights, rows_.count[y], count, out);
#endif
  down(rows, stride, weights, rows_.count[y], done, count, out);
}

void Resizer::run_down_first(const Pixels& source, uint8_t* out) const {
  const size_t count = columns_.first.size() * source.channels;
  const size_t stride = source.row() + 3 * columns_.most + kSlack, to_stride = count + kSlack;
  Across narrow(source.channels, columns_);
  std::vector<uint8_t> wide(kBand * stride), made(kBand * to_stride);
  for (size_t top = 0; top < rows_.first.size(); top += kBand) {
    const int rows = std::min<size_t>(kBand, rows_.first.size() - top);
    for (int i = 0; i < rows; ++i)
      down_to(top + i, source.at(rows_.first[top + i]), source.stride, source.row(), &wide[i * stride]);
    narrow.run({{rows, source.width, source.channels}, wide.data(), ptrdiff_t(stride), wide.data() + wide.size()}, 0,
               made.data(), to_stride);
    for (int i = 0; i < rows; ++i, out += count) std::memcpy(out, &made[i * to_stride], count);
  }
}

void Resizer::run_across_first(const Pixels& source, uint8_t* out) const {
  const size_t count = columns_.first.size() * source.channels;
  Across narrow(source.channels, columns_);
  // Rows are made as they are needed, and moved back to the front whenever their room is full.
  const int room = 4 * rows_.most + 32;
  const size_t stride = (count + 2 * kSlack - 1) / 64 * 64;
  const Lines<uint8_t> kept((std::min(room, source.height) + kBand) * stride);
  int base = 0, made = 0;
  const auto row = [&](int y) { return kept.data() + (y - base) * stride; };
  for (size_t y = 0; y < rows_.first.size(); ++y, out += count) {
    const int first = rows_.first[y], last = first + rows_.count[y];
    if (last > base + room) {
      if (made > first) std::copy(row(first), row(made), kept.data());
      base = first;
    }
    for (made = std::max(made, first); made < last; made += kBand) narrow.run(source, made, row(made), stride);
    down_to(y, row(first), stride, count, out);
  }
}

}  // namespace feedline
