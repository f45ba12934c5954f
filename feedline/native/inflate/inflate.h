// Unpacks gzip and zlib data (RFC 1950 to 1952) that arrives in pieces.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace feedline {

// A Huffman code. An entry has the bits to consume in its lowest byte, those of the code alone in the next four bits,
// two flags, and from bit 16 on a literal, or the base to which the extra bits are added.
class PrefixCode {
 public:
  static constexpr int kTableBits = 11;
  static constexpr uint32_t kLiteral = 1 << 14, kRare = 1 << 15;
  static constexpr uint32_t kEnd = kRare | 1 << 16, kInvalid = kRare | 2 << 16, kLong = kRare | 3 << 16;

  // `meanings` has an entry for each symbol, with its extra bits in the lowest byte. False if there are too many codes.
  bool build(const uint8_t* lengths, size_t count, const uint32_t* meanings);
  // The entry for the code in the lowest bits, or `kLong` if it takes `search` to find it.
  uint32_t look_up(uint64_t bits) const { return table_[bits & ((1 << kTableBits) - 1)]; }
  uint32_t search(uint64_t bits) const;

 private:
  std::array<uint32_t, 1 << kTableBits> table_;
  std::array<uint16_t, 16> counts_;    // of the codes of each length
  std::array<uint32_t, 288> entries_;  // in the order of their codes
};

// Several streams may follow each other. Each one's checksum is verified at its end.
class Inflater {
 public:
  // Until the input has ended, `read` leaves this much of it unread, so that no header or symbol is ever cut in two.
  static constexpr size_t kMargin = 128 << 10;

  // An empty piece ends the input.
  void feed(std::string_view piece);
  // Gives fewer than `size` bytes only at the end or for want of input. Throws std::runtime_error for damage.
  size_t read(uint8_t* out, size_t size);
  size_t unread() const { return bit_ / 8 < size_ ? size_ - bit_ / 8 : 0; }

 private:
  enum State { kHeader, kBlock, kStored, kSymbols, kTrailer };
  static constexpr size_t kHistory = 32 << 10, kFull = kHistory + (224 << 10), kSlack = 512, kPadding = 1024;

  void step();
  void header();
  void block();
  void dynamic_codes();
  void stored();
  void symbols();
  void trailer();
  uint32_t take(int bits);
  void skip(size_t bytes);
  [[noreturn]] void fail(const char* reason) const;

  std::vector<uint8_t> input_ = std::vector<uint8_t>(kPadding);  // `size_` bytes, and then zeros
  size_t size_ = 0, bit_ = 0;
  bool ended_ = false;

  std::vector<uint8_t> window_ = std::vector<uint8_t>(kFull + kSlack);
  size_t first_ = 0, given_ = 0, made_ = 0;  // in `window_`. No match reaches back beyond `first_`

  State state_ = kHeader;
  bool is_gzip_ = false, is_last_block_ = false;
  size_t stored_left_ = 0;
  uint32_t checksum_ = 0, length_ = 0;
  PrefixCode literals_, distances_;
};

}  // namespace feedline
