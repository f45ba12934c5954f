#include "resize.h"

#include <memory>
#include <optional>

#include "kernels.h"
#include "windows.h"

namespace feedline {
namespace {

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

// Two weights as the 16-bit pair that a multiply-add takes. A fine weight is split into `w >> 8` and `w & 255`.
inline int32_t pair(int32_t a, int32_t b) { return int32_t((a & 0xFFFF) | uint32_t(b) << 16); }

// The horizontal pass of Pillow's filters for RGB, four outputs at a time and two taps at a time.
class AcrossRgb {
 public:
  explicit AcrossRgb(const Taps& taps)
      : groups_((taps.first.size() + 3) / 4), pairs_((*std::max_element(taps.count.begin(), taps.count.end()) + 1) / 2) {
    const auto clamped = [&](size_t x) { return std::min(x, taps.first.size() - 1); };
    for (size_t x = 0; x < 4 * groups_; ++x) offsets_.push_back(3 * taps.first[clamped(x)]);
    weights_.resize(groups_ * pairs_ * 32);
    int32_t* out = weights_.data();
    for (size_t group = 0; group < groups_; ++group)
      for (int k = 0; k < pairs_; ++k)
        for (int part = 0; part < 2; ++part)
          for (int x : {0, 2, 1, 3}) {
            const int32_t* w = &taps.weights[clamped(4 * group + x) * taps.most + 2 * k];
            out = std::fill_n(out, 4, part ? pair(w[0] & 255, w[1] & 255) : pair(w[0] >> 8, w[1] >> 8));
          }
  }

  // How far past a row's last pixel it reads.
  size_t overrun() const { return 6 * pairs_ + 16; }

  // The weights outgrow the nearest cache, so it pays to use each for several `Rows`.
  template <int Rows>
  FEEDLINE_AVX2 void run(const uint8_t* in, ptrdiff_t stride, uint8_t* out, size_t to_stride) const {
    const __m256i spread = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
    const __m256i gather = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, 4, 5, 6, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1));
    const __m256i* weights = reinterpret_cast<const __m256i*>(weights_.data());
    const int32_t* offset = offsets_.data();
    const int pairs = pairs_;
    for (size_t group = groups_; group; --group, offset += 4, out += 12) {
      __m256i high[Rows][2] = {}, low[Rows][2] = {};  // for the even and the odd outputs
      const uint8_t* firsts[4] = {in + offset[0], in + offset[1], in + offset[2], in + offset[3]};
      for (ptrdiff_t k = 0; k < 6 * pairs; k += 6, weights += 4)
#pragma GCC unroll 4
        for (int i = 0; i < 2 * Rows; ++i) {
          const int row = i % Rows, odd = i / Rows;
          const auto at = [&](int x) { return reinterpret_cast<const __m128i*>(firsts[x] + k + row * stride); };
          const __m256i taps = _mm256_shuffle_epi8(_mm256_loadu2_m128i(at(odd + 2), at(odd)), spread);
          high[row][odd] = _mm256_add_epi32(high[row][odd], _mm256_madd_epi16(taps, _mm256_loadu_si256(weights + odd)));
          low[row][odd] = _mm256_add_epi32(low[row][odd], _mm256_madd_epi16(taps, _mm256_loadu_si256(weights + 2 + odd)));
        }
#pragma GCC unroll 2
      for (int row = 0; row < Rows; ++row) {
        __m256i sums = _mm256_packs_epi32(rounded(high[row][0], low[row][0]), rounded(high[row][1], low[row][1]));
        sums = _mm256_shuffle_epi8(_mm256_packus_epi16(sums, sums), gather);
        _mm_storeu_si128(reinterpret_cast<__m128i*>(out + row * to_stride), _mm256_castsi256_si128(sums));
        _mm_storeu_si128(reinterpret_cast<__m128i*>(out + row * to_stride + 6), _mm256_extracti128_si256(sums, 1));
      }
    }
  }

  FEEDLINE_AVX2 static __m256i rounded(__m256i high, __m256i low) {
    const __m256i sum = _mm256_add_epi32(_mm256_slli_epi32(high, 8), low);
    return _mm256_srai_epi32(_mm256_add_epi32(sum, _mm256_set1_epi32(1 << (kFineBits - 1))), kFineBits);
  }

 private:
  size_t groups_;
  int pairs_;
  std::vector<int32_t> offsets_, weights_;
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
  for (size_t start = 0; start < count; start += 32) {
    const size_t i = std::min(start, count - 32);
    __m256i high[4] = {zero, zero, zero, zero}, low[4] = {zero, zero, zero, zero};
    for (int k = 0; k < taps; k += 2) {  // after an odd last tap comes a weight of 0
      const __m256i a = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(rows + k * stride + i));
      const __m256i b = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(rows + std::min(k + 1, taps - 1) * stride + i));
      const __m256i left = _mm256_unpacklo_epi8(a, b), right = _mm256_unpackhi_epi8(a, b);
      const __m256i parts[4] = {_mm256_unpacklo_epi8(left, zero), _mm256_unpackhi_epi8(left, zero),
                                _mm256_unpacklo_epi8(right, zero), _mm256_unpackhi_epi8(right, zero)};
      const __m256i w_high = _mm256_set1_epi32(pair(weights[k] >> 8, weights[k + 1] >> 8));
      const __m256i w_low = _mm256_set1_epi32(pair(weights[k] & 255, weights[k + 1] & 255));
      for (int j = 0; j < 4; ++j) {
        high[j] = _mm256_add_epi32(high[j], _mm256_madd_epi16(parts[j], w_high));
        low[j] = _mm256_add_epi32(low[j], _mm256_madd_epi16(parts[j], w_low));
      }
    }
    for (int j = 0; j < 4; ++j) high[j] = AcrossRgb::rounded(high[j], low[j]);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + i),
                        _mm256_packus_epi16(_mm256_packs_epi32(high[0], high[1]), _mm256_packs_epi32(high[2], high[3])));
  }
  return count;
}

#endif

// The horizontal pass of Pillow's filters, by the fastest path that stays inside the source's memory.
class Across {
 public:
  Across(const Extent& source, const Taps& taps) : source_(source), taps_(taps) {
#ifdef FEEDLINE_X86
    if (simd && source.channels == 3) rgb_ = std::make_unique<AcrossRgb>(taps);
#endif
  }

  void operator()(const uint8_t* in, [[maybe_unused]] const uint8_t* end, uint8_t* out) const {
#ifdef FEEDLINE_X86
    if (rgb_ && size_t(end - in) >= source_.row() + rgb_->overrun()) return rgb_->run<1>(in, 0, out, 0);
#endif
    across(in, taps_, source_.channels, out);
  }

  // Two rows that are `stride` apart. Their results need `kSlack` between them.
  void two(const uint8_t* in, ptrdiff_t stride, const uint8_t* end, uint8_t* out, size_t to_stride) const {
#ifdef FEEDLINE_X86
    if (rgb_ && size_t(end - in) >= stride + source_.row() + rgb_->overrun())
      return rgb_->run<2>(in, stride, out, to_stride);
#endif
    (*this)(in, end, out), (*this)(in + stride, end, out + to_stride);
  }

 private:
  const Extent source_;
  const Taps& taps_;
#ifdef FEEDLINE_X86
  std::unique_ptr<AcrossRgb> rgb_;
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
    if (windows) x = windows->pick(in, row);
#endif
    for (; channels == 1 && x < width; ++x) row[x] = in[columns[x]];
    for (; channels == 3 && x < width; ++x) std::memcpy(row + 3 * x, in + 3 * size_t(columns[x]), 3);
    for (; x < width; ++x) std::memcpy(row + x * channels, in + columns[x] * channels, channels);
  }
}

// Each source row that is needed goes across once, in its turn, into a ring of two bands of rows.
void Resizer::run_linear(const Pixels& source, uint8_t* out) const {
  constexpr size_t kBand = 4;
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
  const Across narrow(source, columns_);
  std::vector<uint8_t> wide(source.row() + 3 * columns_.most + kSlack), made(count + kSlack);
  for (size_t y = 0; y < rows_.first.size(); ++y, out += count) {
    down_to(y, source.at(rows_.first[y]), source.stride, source.row(), wide.data());
    narrow(wide.data(), wide.data() + wide.size(), made.data());
    std::memcpy(out, made.data(), count);
  }
}

void Resizer::run_across_first(const Pixels& source, uint8_t* out) const {
  const size_t count = columns_.first.size() * source.channels;
  const Across narrow(source, columns_);
  // Rows are made as they are needed, and moved back to the front whenever the band is full.
  const int band = 4 * rows_.most + 32;
  const size_t stride = (count + 2 * kSlack - 1) / 64 * 64;
  const std::unique_ptr<uint8_t[]> kept(new uint8_t[(std::min(band, source.height) + 1) * stride]);
  int base = 0, made = 0;
  const auto row = [&](int y) { return kept.get() + (y - base) * stride; };
  for (size_t y = 0; y < rows_.first.size(); ++y, out += count) {
    const int first = rows_.first[y], last = first + rows_.count[y];
    if (last > base + band) {
      if (made > first) std::copy(row(first), row(made), kept.get());
      base = first;
    }
    for (made = std::max(made, first); made < last; made += 2)
      made + 1 < source.height ? narrow.two(source.at(made), source.stride, source.end, row(made), stride)
                               : narrow(source.at(made), source.end, row(made));
    down_to(y, row(first), stride, count, out);
  }
}

}  // namespace feedline
