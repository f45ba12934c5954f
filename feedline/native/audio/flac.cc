// The usual FLAC file (RFC 9639), decoded whole. Whatever is unusual or damaged is left to libsndfile.
//
// Each sample is predicted from those just before it, so one subframe cannot be restored with vectors. Eight subframes
// can, one in each lane. That is done in doubles, which hold every sum exactly.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "audio.h"

namespace feedline {
namespace {

constexpr int kMostOrder = 32;
enum Stereo { kLeftSide = 8, kSideRight = 9, kMidSide = 10 };

// Reads bits from the most significant down. Past the end they are zero.
struct Bits {
  const uint8_t* data;
  uint64_t size, at;

  bool overran() const { return at > 8 * size; }

  // At least 57 bits.
  FEEDLINE_INLINED uint64_t peek() const {
    uint64_t word = 0;
    if (__builtin_expect(at / 8 + 8 <= size, 1)) {
      std::memcpy(&word, data + at / 8, 8);
    } else if (at / 8 < size) {
      std::memcpy(&word, data + at / 8, size - at / 8);
    }
    return __builtin_bswap64(word) << at % 8;
  }

  // These take up to 32 bits.
  FEEDLINE_INLINED uint32_t take(int count) {
    const uint64_t word = peek();
    at += count;
    return word >> 1 >> (63 - count);
  }

  FEEDLINE_INLINED int32_t take_signed(int count) {
    const int64_t word = peek();
    at += count;
    return count ? word >> (64 - count) : 0;
  }

  // The zeros before the next one.
  FEEDLINE_INLINED uint32_t take_unary() {
    const uint64_t start = at;
    while (!(peek() >> 32) && !overran()) at += 32;
    at += __builtin_clzll(peek() | 1) + 1;
    return at - start - 1;
  }
};

// The CRC-16 of a frame, eight bytes at a time. With the frame's own at its end, it is 0.
uint16_t checksum(const uint8_t* data, size_t size) {
  static const auto tables = [] {
    std::array<std::array<uint16_t, 256>, 8> made{};
    for (int byte = 0; byte < 256; ++byte) {
      uint16_t crc = byte << 8;
      for (auto& table : made) {
        for (int bit = 0; bit < 8; ++bit) crc = crc << 1 ^ (crc >> 15 ? 0x8005 : 0);
        table[byte] = crc;
      }
    }
    return made;
  }();
  uint16_t crc = 0;
  for (; size >= 8; size -= 8, data += 8) {
    uint16_t rest = 0;
    for (int k = 2; k < 8; ++k) rest ^= tables[7 - k][data[k]];
    crc = rest ^ tables[7][data[0] ^ crc >> 8] ^ tables[6][data[1] ^ (crc & 255)];
  }
  for (; size; --size) crc = crc << 8 ^ tables[0][*data++ ^ crc >> 8];
  return crc;
}

// A residual as a Rice code holds it: 0, -1, 1, -2 are 0, 1, 2, 3.
FEEDLINE_INLINED int32_t folded(int32_t residual) { return static_cast<uint32_t>(residual) << 1 ^ residual >> 31; }

// Rice codes into every kLanes-th place. It takes `AtOnce` from one word, or one the slow way where they do not fit.
template <int AtOnce>
FEEDLINE_INLINED void read_rice(Bits& from, int parameter, int32_t* out, int count) {
  Bits bits = from;
  while (count) {
    if (count >= AtOnce) {
      uint64_t word = bits.peek();
      int used = 0;
      for (int k = 0; k < AtOnce; ++k) {
        const int zeros = word ? __builtin_clzll(word) : 64, length = zeros + 1 + parameter;
        const uint32_t with_stop_bit = word >> (-length & 63);
        out[k * kLanes] = with_stop_bit + (static_cast<uint32_t>(zeros - 1) << parameter);
        word = word << (1 + parameter) << (zeros & 63), used += length;
      }
      if (__builtin_expect(used <= 57, 1)) {
        bits.at += used, out += AtOnce * kLanes, count -= AtOnce;
        continue;
      }
    }
    const uint32_t high = bits.take_unary() << parameter;
    *out = high | bits.take(parameter);
    out += kLanes, --count;
  }
  from = bits;
}

FEEDLINE_INLINED bool read_residuals(Bits& bits, int order, int size, int32_t* out) {
  const int method = bits.take(2), halvings = bits.take(4), each = size >> halvings;
  if (method > 1 || each << halvings != size || each < order) return false;
  for (int at = order, end = each; end <= size && !bits.overran(); at = end, end += each) {
    const int parameter = bits.take(4 + method);
    if (parameter == (16 << method) - 1) {
      for (const int width = bits.take(5); at < end; ++at) out[at * kLanes] = folded(bits.take_signed(width));
    } else if (parameter <= 10) {
      read_rice<4>(bits, parameter, out + at * kLanes, end - at);
    } else {
      read_rice<2>(bits, parameter, out + at * kLanes, end - at);
    }
  }
  return true;
}

// Up to kLanes subframes side by side: first their folded residuals, and after `restore` their samples.
class Subframes {
 public:
  void clear() {
    std::memset(weights_, 0, sizeof weights_);
    order_ = size_ = 0;
  }

  FEEDLINE_INLINED bool read(Bits& bits, int lane, int size, int depth) {
    size_ = std::max(size_, size);
    if (values_.size() < static_cast<size_t>(size) * kLanes) values_.resize(size * kLanes);
    const int kind = bits.take(7);
    const uint32_t wasted = wasted_[lane] = bits.take(1) ? bits.take_unary() + 1 : 0;
    const int order = kind >= 32 ? kind - 31 : kind >= 8 ? kind - 8 : 0;
    if (wasted >= static_cast<uint32_t>(depth) || kind > 63 || order > size) return false;
    depth -= wasted;
    int32_t* out = values_.data() + lane;
    if (kind < 2) {  // one constant, or samples as they are
      for (int i = 0; i < size; ++i) out[i * kLanes] = kind || !i ? folded(bits.take_signed(depth)) : out[0];
      return true;
    }
    if (kind < 8 || (kind > 12 && kind < 32)) return false;
    static constexpr int kFixed[5][4] = {{}, {1}, {2, -1}, {3, -3, 1}, {4, -6, 4, -1}};
    int64_t first[kMostOrder], weights[kMostOrder];
    for (int i = 0; i < order; ++i) first[i] = bits.take_signed(depth);
    const int precision = kind >= 32 ? bits.take(4) + 1 : 0, shift = kind >= 32 ? bits.take_signed(5) : 0;
    if (precision == 16 || shift < 0) return false;
    for (int i = 0; i < order; ++i) {
      weights[i] = kind >= 32 ? bits.take_signed(precision) : kFixed[order][i];
      weights_[i][lane] = static_cast<double>(weights[i]) / (1 << shift);
    }
    // The first samples are stored as they are. As residuals after silence, they need no case of their own.
    for (int i = 0; i < order; ++i) {
      int64_t sum = 0;
      for (int k = 0; k < i; ++k) sum += weights[k] * first[i - 1 - k];
      const int64_t residual = first[i] - (sum >> shift);
      if (static_cast<int32_t>(residual) != residual) return false;
      out[i * kLanes] = folded(residual);
    }
    order_ = std::max(order_, order);
    return read_residuals(bits, order, size, out);
  }

  // Encoders seldom go past an order of 8, and a constant lets the compiler unroll the sum.
  FEEDLINE_INLINED void restore() { order_ <= 8 ? restore(8) : restore(order_); }

  FEEDLINE_INLINED void restore(int order) {
    typedef double Four __attribute__((vector_size(32), aligned(8), may_alias));
    typedef int64_t Wide __attribute__((vector_size(32)));
    typedef int32_t Narrow __attribute__((vector_size(16), aligned(4), may_alias));
    // Adding kRound rounds to a whole number, which is then in the low bits. With kDown, that is the floor.
    constexpr double kRound = 0x1.8p52, kDown = 0x1p-16 - 0.5;
    constexpr int kStretch = 128;
    Four history[2 * (kMostOrder + kStretch)] = {};
    const Four* weights = reinterpret_cast<const Four*>(weights_);
    for (int start = 0; start < size_; start += kStretch) {
      for (int i = 0; i < std::min(kStretch, size_ - start); ++i) {
        Narrow* values = reinterpret_cast<Narrow*>(values_.data() + (start + i) * kLanes);
        Four* now = history + 2 * (kMostOrder + i);
        Four sums[2];
        for (int half : {0, 1}) {
          const Narrow residuals = (values[half] >> 1 & INT32_MAX) ^ -(values[half] & 1);
          sums[half] = __builtin_convertvector(residuals, Four) + kDown;
        }
#pragma GCC unroll 8
        for (int k = order - 1; k >= 0; --k)
          for (int half : {0, 1}) sums[half] += weights[2 * k + half] * now[half - 2 * (k + 1)];
        for (int half : {0, 1}) {
          const Four rounded = sums[half] + kRound;
          now[half] = rounded - kRound;
          values[half] = __builtin_convertvector(reinterpret_cast<Wide>(rounded), Narrow);
        }
      }
      std::memcpy(history, history + 2 * kStretch, 2 * kMostOrder * sizeof(Four));
    }
  }

  // Sums of these wrap around, as those of a damaged file might.
  FEEDLINE_INLINED uint32_t sample(int lane, int i) const {
    return static_cast<uint32_t>(values_[i * kLanes + lane]) << wasted_[lane];
  }

 private:
  std::vector<int32_t> values_;
  double weights_[kMostOrder][kLanes];
  uint32_t wasted_[kLanes];
  int order_, size_;
};

struct Frame {
  int64_t start;
  int size, layout;
};

FEEDLINE_INLINED bool read_header(Bits& bits, int channels, int depth, Frame& frame) {
  static constexpr int kDepths[8] = {0, 8, 12, -1, 16, 20, 24, 32};
  if (bits.take(16) >> 1 != 0x7FFC) return false;
  const int size_code = bits.take(4), rate_code = bits.take(4);
  frame.layout = bits.take(4);
  const int stated_depth = kDepths[bits.take(4) >> 1];
  const int leading_ones = __builtin_clzll(~bits.peek() | 1);  // the frame's number is coded as in UTF-8
  bits.at += 8 * std::clamp(leading_ones, 1, 7);
  if (size_code == 6 || size_code == 7) {
    frame.size = bits.take(8 * (size_code - 5)) + 1;
  } else {
    frame.size = size_code < 2 ? 192 * size_code : size_code < 6 ? 144 << size_code : 1 << size_code;
  }
  bits.at += 8 + (rate_code == 12 ? 8 : rate_code > 12 ? 16 : 0);  // the header's checksum is within the frame's
  const bool joint = channels == 2 && frame.layout >= kLeftSide && frame.layout <= kMidSide;
  return frame.size && (joint || frame.layout == channels - 1) && (!stated_depth || stated_depth == depth);
}

FEEDLINE_INLINED void write_frame(const Subframes& from, int lane, const Frame& frame, int channels, int64_t length,
                                  float scale, float* out) {
  out += frame.start;
  if (frame.layout < kLeftSide) {
    for (int channel = 0; channel < channels; ++channel, out += length)
      for (int i = 0; i < frame.size; ++i) out[i] = static_cast<int32_t>(from.sample(lane + channel, i)) * scale;
    return;
  }
  for (int i = 0; i < frame.size; ++i) {
    const uint32_t first = from.sample(lane, i), second = from.sample(lane + 1, i);
    uint32_t right = frame.layout == kSideRight ? second : first - second;
    if (frame.layout == kMidSide) right = first - (static_cast<int32_t>(second) >> 1);
    out[i] = static_cast<int32_t>(right + (frame.layout == kSideRight ? first : second)) * scale;
    out[length + i] = static_cast<int32_t>(right) * scale;
  }
}

}  // namespace

FEEDLINE_CLONED bool decode_flac(const uint8_t* data, size_t size, int channels, int64_t length, float* out) {
  if (size < 42 || std::memcmp(data, "fLaC", 4) || channels < 1 || channels > kLanes) return false;
  const int depth = Bits{data, size, 8 * 20 + 7}.take(5) + 1;
  if (depth != 8 && depth != 16 && depth != 24) return false;
  Bits bits{data, size, 32};
  for (bool last = false; !last && !bits.overran();) {  // the blocks of metadata
    last = bits.take(8) >> 7;
    const uint64_t bytes = bits.take(24);
    bits.at += 8 * bytes;
  }
  Subframes subframes;
  for (int64_t done = 0; done < length;) {
    Frame frames[kLanes];
    int count = 0;
    for (subframes.clear(); (count + 1) * channels <= kLanes && done < length; done += frames[count++].size) {
      const uint64_t first_byte = bits.at / 8;
      Frame& frame = frames[count];
      if (!read_header(bits, channels, depth, frame) || (frame.start = done) + frame.size > length) return false;
      for (int channel = 0; channel < channels; ++channel) {
        const bool side = frame.layout >= kLeftSide && channel == (frame.layout != kSideRight);
        if (!subframes.read(bits, count * channels + channel, frame.size, depth + side)) return false;
      }
      bits.at = (bits.at + 7) / 8 * 8 + 16;
      if (bits.overran() || checksum(data + first_byte, bits.at / 8 - first_byte)) return false;
    }
    subframes.restore();
    for (int k = 0; k < count; ++k)
      write_frame(subframes, k * channels, frames[k], channels, length, std::ldexp(1.0f, 1 - depth), out);
  }
  return true;
}

}  // namespace feedline
