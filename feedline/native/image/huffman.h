// A JPEG's Huffman codes as look-up tables.
#pragma once

#include <memory>
#include <vector>

#include "image.h"

namespace feedline {

constexpr int kWindow = 11;      // the bits that one look-up sees
constexpr int kEndOfBlock = 64;  // as a step through the coefficients

// From the low bits up: the bits to drop (6), the first step less one (4), the second step (7), and both values.
struct Pair {
  uint32_t entry;

  static uint32_t first(int bits, int step, int value) { return bits | (step - 1) << 6 | uint32_t(value & 255) << 24; }
  static uint32_t second(int bits, int step, int value) { return bits | step << 10 | (value & 127) << 17; }
  size_t first_step() const { return (entry >> 6 & 15) + 1; }
  size_t second_step() const { return entry >> 10 & 127; }
  int first_value() const { return int32_t(entry) >> 24; }
  int second_value() const { return int32_t(entry << 8) >> 25; }
};

// A symbol is four bytes, low to high: its bits in all, its step through the coefficients, the bits of its code, and
// the bits of its value. 0 stands for a code longer than the window.
class HuffmanTable {
 public:
  // One or two symbols that lie in the window whole, values included, or 0: see `Pair`.
  uint32_t pair[1 << kWindow];
  uint32_t symbol[1 << kWindow];
  // As many symbols as have their codes in the window: their bits, their steps, and the steps before the last one.
  // Only passing over blocks needs it, so it waits for `build_runs`.
  uint32_t run[1 << kWindow];

  // `codes` is as in `JpegHeader`. False for a table that libjpeg would refuse.
  bool build(const uint8_t* codes, bool is_dc);
  void build_runs();
  bool is(const uint8_t* codes, bool is_dc) const;

  // For a code longer than the window, at the top of `bits`. 0 if there is no such code.
  uint32_t long_symbol(uint64_t bits) const {
    const uint32_t code = bits >> 48;
    for (int length = kWindow + 1; length <= 16; ++length)
      if (code < limit_[length]) return entry(length, codes_[16 + ((offset_[length] + (code >> (16 - length))) & 255)]);
    return 0;
  }

 private:
  uint32_t entry(int length, int value) const {
    const int size = value & 15, zeros = value >> 4;
    const int step = is_dc_ ? 1 : size || zeros == 15 ? zeros + 1 : kEndOfBlock;
    return (length + size) | step << 8 | length << 16 | size << 24;
  }
  template <typename Visit>
  void for_each_within(int room, int largest_size, Visit visit) const;
  void build_pairs();

  uint32_t limit_[17];  // per code length, the first code past it, aligned to 16 bits
  int offset_[17];
  uint8_t codes_[16 + 256];
  int count_;
  bool is_dc_, has_runs_;
};

// The tables of the latest files. Most encoders give every file the same codes.
class HuffmanTables {
 public:
  HuffmanTable* get(const uint8_t* codes, bool is_dc);  // null for a bad table

 private:
  std::vector<std::unique_ptr<HuffmanTable>> kept_;  // the most recent last
};

}  // namespace feedline
