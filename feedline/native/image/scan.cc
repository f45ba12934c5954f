#include "scan.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace feedline {
namespace {

constexpr size_t kPadding = 4096;  // more than one MCU can read
constexpr int kRestart0 = 0xD0, kEndOfImage = 0xD9;
constexpr int kDcBits = 11, kPositionBits = 64 - 3 * kDcBits;  // of a seek point

// Past the end, the place is the last: an end of block writes its 0 there, and so does a damaged run its value, as in
// libjpeg.
constexpr auto kZigzag = [] {
  std::array<uint8_t, 64 + kEndOfBlock> places{};
  size_t k = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal)
    for (int i = 0; i <= diagonal; ++i) {
      const int row = diagonal % 2 ? i : diagonal - i, column = diagonal - row;
      if (row < 8 && column < 8) places[k++] = 32 * row + column;
    }
  for (; k < places.size(); ++k) places[k] = places[63];
  return places;
}();

// After `fill` it holds at least 56 bits, which is enough for two symbols whose codes fit the window.
struct Bits {
  const uint8_t* next;
  uint64_t bits = 0;
  uint64_t count = 0;  // only the low 6 bits mean anything

  FEEDLINE_INLINE void fill() {
    uint64_t word;
    std::memcpy(&word, next, 8);
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) word = __builtin_bswap64(word);
    bits |= word >> (count & 63);
    next += (~count >> 3) & 7;
    count |= 56;
  }
  FEEDLINE_INLINE size_t window() const { return bits >> (64 - kWindow); }
  FEEDLINE_INLINE void drop(uint32_t entry) {
    bits <<= entry & 63;
    count -= entry;
  }
  FEEDLINE_INLINE int value(uint32_t entry) const {
    const uint32_t top = (bits << (entry >> 16 & 63)) >> 32, size = entry >> 24;
    const uint32_t negative = int32_t(~top) >> 31;  // a leading 0 means the one's complement of a negative number
    return int((uint32_t((uint64_t(top ^ negative) << size) >> 32) ^ negative) - negative);
  }
};

// A long code may take 31 bits, so it is read with a full buffer and leaves a full one.
FEEDLINE_INLINE uint32_t take_long(Bits& in, const HuffmanTable& table, int& value) {
  in.fill();
  const uint32_t entry = table.long_symbol(in.bits);
  value = in.value(entry);
  in.drop(entry);
  in.fill();
  return entry;
}

FEEDLINE_INLINE uint32_t take(Bits& in, const HuffmanTable& table, int& value) {
  const uint32_t entry = table.symbol[in.window()];
  if (FEEDLINE_RARELY(!entry)) return take_long(in, table, value);
  value = in.value(entry);
  in.drop(entry);
  return entry;
}

// These two return false at a code that the table lacks.
//
// Each look-up comes before the stores of the one before it. Virtual machines often forbid a load to overtake a store
// whose address is not yet known.
FEEDLINE_INLINE bool read_ac(Bits& in, const HuffmanTable& table, int16_t* block) {
  Pair pair{table.pair[in.window()]};
  for (size_t k = 0;;) {
#pragma GCC unroll 2
    for (int turn = 0; turn < 2; ++turn) {
      const size_t first = k + pair.first_step();
      if (FEEDLINE_RARELY(!pair.entry || first >= 63)) {
        int value;
        const uint32_t entry = take(in, table, value);
        if (FEEDLINE_RARELY(!entry)) return false;
        k += entry >> 8 & 255;
        in.fill();
        pair = {table.pair[in.window()]};
        block[kZigzag[k]] = value;
      } else {
        in.drop(pair.entry);
        k = first + pair.second_step();
        const size_t first_place = kZigzag[first], second_place = kZigzag[k];
        const Pair done = std::exchange(pair, {table.pair[in.window()]});
        if (!turn) in.fill();
        block[second_place] = done.second_value();  // without a second symbol, the first overwrites this
        block[first_place] = done.first_value();
      }
      if (k >= 63) return true;
    }
  }
}

FEEDLINE_INLINE bool skip_ac(Bits& in, const HuffmanTable& table) {
  for (uint32_t k = 0;;) {
#pragma GCC unroll 2
    for (int turn = 0; turn < 2; ++turn) {
      if (turn) in.fill();
      uint32_t entry = table.run[in.window()];
      if (FEEDLINE_RARELY(!entry || k + (entry >> 16) >= 63)) {  // the block may end inside this run
        int unused;
        if (!(entry = take(in, table, unused))) return false;
      } else {
        in.drop(entry);
      }
      if ((k += entry >> 8 & 255) >= 63) return true;
    }
  }
}

FEEDLINE_INLINE bool take_mcu(ScanDecoder::State& state, const uint8_t* bytes, int16_t* out, int nth) {
  Bits in{bytes + state.position / 8};
  in.fill();
  in.drop(state.position % 8);
  for (int i = 0; i < state.count; ++i) {
    const ScanDecoder::Block& block = state.blocks[i];
    int difference;
    in.fill();
    if (!take(in, *block.dc, difference)) return false;
    const unsigned dc = state.last_dc[block.component] += difference;
    if (out) out[block.place[nth]] = int16_t(dc);
    if (!(out ? read_ac(in, *block.ac, out + block.place[nth]) : skip_ac(in, *block.ac))) return false;
  }
  state.position = 8 * (in.next - bytes) - (in.count & 63);
  return true;
}

#ifdef FEEDLINE_X86
#define WITH_BMI2 FEEDLINE_AVX2  // this decoder runs only where there is AVX2
#else
#define WITH_BMI2
#endif

WITH_BMI2 bool read_mcu(ScanDecoder::State& state, const uint8_t* bytes, int16_t* out, int nth) {
  return out && take_mcu(state, bytes, out, nth);
}
WITH_BMI2 bool skip_mcu(ScanDecoder::State& state, const uint8_t* bytes) { return take_mcu(state, bytes, nullptr, 0); }

}  // namespace

int place_in_quad(int zigzag) { return kZigzag[zigzag]; }

bool ScanBytes::load(const uint8_t* data, size_t size) {
  if (bytes.size() < size + kPadding) bytes.resize(size + kPadding);
  segments.assign(1, 0);
  uint8_t* out = bytes.data();
  for (const uint8_t* end = data + size;;) {
    const auto* marker = static_cast<const uint8_t*>(std::memchr(data, 0xFF, end - data));
    if (!marker) return false;
    out = std::copy(data, marker, out);
    for (data = marker; data < end && *data == 0xFF;) ++data;
    if (data == end) return false;
    const uint8_t code = *data++;
    if (code == 0) {
      *out++ = 0xFF;
      continue;
    }
    const bool restarts = code == kRestart0 + (segments.size() - 1) % 8;
    segments.push_back(out - bytes.data());
    if (restarts) continue;
    std::fill_n(out, kPadding, 0);
    return code == kEndOfImage;
  }
}

bool ScanDecoder::start(const JpegHeader& header, const uint8_t* file, size_t size, SeekIndex* index) {
  const int across = header.across, lumas = across * header.down;
  state_.count = lumas + header.components - 1;
  for (int i = 0; i < state_.count; ++i) {
    Block& block = state_.blocks[i];
    block.component = std::max(0, i - lumas + 1);
    block.dc = tables_.get(header.component[block.component].dc, true);
    block.ac = tables_.get(header.component[block.component].ac, false);
    if (!block.dc || !block.ac) return false;
    for (int nth = 0; nth < 4; ++nth) {
      const int number = i < lumas ? 4 * (i - i % across) + nth * across + i % across : 4 * i + nth;
      block.place[nth] = number / 4 * 256 + number % 4 * 8;
    }
  }
  const unsigned total = ((header.width - 1) / (8 * across) + 1) * ((header.height - 1) / (8 * header.down) + 1);
  interval_ = header.restart_interval ? header.restart_interval : total;
  if (!scan_.load(header.scan, file + size - header.scan) || scan_.segments.size() <= (total - 1) / interval_ + 1)
    return false;
  spacing_ = state_.count > 4 ? 2 : state_.count > 1 ? 3 : 4;  // about 24 blocks, so an index is about 3% of its file
  const bool worth_it = index && interval_ > 2u << spacing_ && size < size_t(1) << (kPositionBits - 3);
  points_ = worth_it ? index->points(file, size, (total >> spacing_) + 1) : nullptr;
  enter_segment(0);
  return true;
}

void ScanDecoder::enter_segment(unsigned segment) {
  segment_ = segment, mcu_ = segment * interval_, segment_end_ = mcu_ + interval_;
  state_.position = 8 * scan_.segments[segment];
  std::fill_n(state_.last_dc, 3, 0);
}

// A predictor of a sound file fits its bits. The point of one that does not stays unknown.
void ScanDecoder::note(SeekPoint& point) const {
  uint64_t packed = state_.position;
  for (int c = 0; c < 3; ++c) {
    const unsigned biased = state_.last_dc[c] + (1 << (kDcBits - 1));
    if (biased >> kDcBits) return;
    packed |= uint64_t(biased) << (kPositionBits + c * kDcBits);
  }
  point.store(packed, std::memory_order_relaxed);
}

FEEDLINE_INLINE bool ScanDecoder::next(Quad* quads, int nth) {
  if (mcu_ == segment_end_) enter_segment(segment_ + 1);
  if (points_ && !(mcu_ & ((1 << spacing_) - 1)) && !points_[mcu_ >> spacing_].load(std::memory_order_relaxed))
    note(points_[mcu_ >> spacing_]);
  ++mcu_;
  const uint8_t* bytes = scan_.bytes.data();
  const bool sound = quads ? read_mcu(state_, bytes, reinterpret_cast<int16_t*>(quads), nth) : skip_mcu(state_, bytes);
  return sound && state_.position <= 8 * scan_.segments[segment_ + 1];
}

bool ScanDecoder::seek(unsigned mcu) {
  if (mcu >= segment_end_) enter_segment(mcu / interval_);
  for (unsigned number = mcu >> spacing_; points_ && number << spacing_ > mcu_; --number) {
    const uint64_t packed = points_[number].load(std::memory_order_relaxed);
    if (!packed) continue;
    mcu_ = number << spacing_, state_.position = packed & ((uint64_t(1) << kPositionBits) - 1);
    for (int c = 0; c < 3; ++c)
      state_.last_dc[c] = unsigned(packed >> (kPositionBits + c * kDcBits) & ((1 << kDcBits) - 1)) - (1 << (kDcBits - 1));
    if (state_.position > 8 * scan_.segments[segment_ + 1]) return false;
  }
  Quad unused[6];
  const bool near = mcu - mcu_ < 1u << spacing_;  // then the tables for passing over blocks do not pay
  for (int i = 0; !near && i < state_.count; ++i) state_.blocks[i].ac->build_runs();
  while (mcu_ < mcu)
    if (!next(near ? unused : nullptr, 0)) return false;
  return true;
}

bool ScanDecoder::read(int count, Quad* quads) {
  for (int nth = 0; nth < count; ++nth)
    if (!next(quads, nth)) return false;
  return true;
}

}  // namespace feedline
