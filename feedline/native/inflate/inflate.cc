#include "inflate.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace feedline {
namespace {

uint64_t load(const uint8_t* from) {
  uint64_t value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

struct Tables {
  uint32_t literals[288] = {}, distances[32] = {}, lengths[19] = {}, crc[16][256] = {};
  uint16_t mirrored[1 << PrefixCode::kTableBits] = {};

  constexpr Tables() {
    for (uint32_t symbol = 0; symbol < 256; ++symbol) literals[symbol] = PrefixCode::kLiteral | symbol << 16;
    literals[256] = PrefixCode::kEnd;
    for (uint32_t n = 0, base = 3; n < 28; ++n) {
      const uint32_t extra = n < 8 ? 0 : n / 4 - 1;
      literals[257 + n] = base << 16 | extra;
      base += 1 << extra;
    }
    literals[285] = 258 << 16;
    for (uint32_t n = 0, base = 1; n < 30; ++n) {
      const uint32_t extra = n < 4 ? 0 : n / 2 - 1;
      distances[n] = base << 16 | extra;
      base += 1 << extra;
    }
    literals[286] = literals[287] = distances[30] = distances[31] = PrefixCode::kInvalid;
    for (uint32_t symbol = 0; symbol < 19; ++symbol) lengths[symbol] = symbol << 16;
    for (uint32_t code = 1; code < 1 << PrefixCode::kTableBits; ++code)
      mirrored[code] = mirrored[code / 2] / 2 | (code & 1) << (PrefixCode::kTableBits - 1);
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t value = byte;
      for (int bit = 0; bit < 8; ++bit) value = value >> 1 ^ (value & 1 ? 0xEDB88320 : 0);
      crc[0][byte] = value;
    }
    for (int zeros = 1; zeros < 16; ++zeros)
      for (int byte = 0; byte < 256; ++byte)
        crc[zeros][byte] = crc[zeros - 1][byte] >> 8 ^ crc[0][crc[zeros - 1][byte] & 255];
  }
};
constexpr Tables kTables;

uint32_t crc32(uint32_t crc, const uint8_t* data, size_t size) {
  for (crc = ~crc; size >= 16; data += 16, size -= 16) {
    const uint64_t low = load(data) ^ crc, high = load(data + 8);
    crc = 0;
    for (int i = 7; i >= 0; --i) crc ^= kTables.crc[7 - i][high >> 8 * i & 255];
    for (int i = 7; i >= 0; --i) crc ^= kTables.crc[15 - i][low >> 8 * i & 255];
  }
  while (size--) crc = crc >> 8 ^ kTables.crc[0][(crc ^ *data++) & 255];
  return ~crc;
}

// For at most a window of data, so that the sums cannot overflow.
uint32_t adler32(uint32_t adler, const uint8_t* data, size_t size) {
  uint64_t low = adler & 0xFFFF, high = adler >> 16;
  for (size_t i = 0; i < size; ++i) high += low += data[i];
  return static_cast<uint32_t>(high % 65521 << 16 | low % 65521);
}

// An entry's base, plus the extra bits that follow its code.
size_t value_of(uint32_t entry, uint64_t bits) {
  return (entry >> 16) + ((bits & ((uint64_t{1} << (entry & 63)) - 1)) >> (entry >> 8 & 15));
}

// It may write up to 31 bytes more.
void copy_match(uint8_t* to, size_t distance, size_t length) {
  const uint8_t* from = to - distance;
  if (distance >= 16) {
    for (size_t at = 0; at < length; at += 32) {
      std::memcpy(to + at, from + at, 16);
      std::memcpy(to + at + 16, from + at + 16, 16);
    }
  } else if (distance == 1) {
    std::memset(to, *from, length);
  } else {
    for (size_t at = 0; at < length; ++at) to[at] = from[at];
  }
}

}  // namespace

bool PrefixCode::build(const uint8_t* lengths, size_t count, const uint32_t* meanings) {
  counts_.fill(0);
  for (size_t symbol = 0; symbol < count; ++symbol) ++counts_[lengths[symbol]];
  uint32_t places[16] = {};
  for (int length = 1, free = 1; length < 16; ++length) {
    if ((free = 2 * free - counts_[length]) < 0) return false;
    if (length < 15) places[length + 1] = places[length] + counts_[length];
  }
  for (size_t symbol = 0; symbol < count; ++symbol)
    if (const uint32_t length = lengths[symbol]) entries_[places[length]++] = meanings[symbol] + (length << 8) + length;
  table_.fill(kLong);
  for (size_t length = 1, code = 0, at = 0; length <= kTableBits; ++length, code *= 2)
    for (size_t left = counts_[length]; left; --left, ++code, ++at)
      for (size_t i = kTables.mirrored[code << (kTableBits - length)]; i < table_.size(); i += size_t{1} << length)
        table_[i] = entries_[at];
  return true;
}

uint32_t PrefixCode::search(uint64_t bits) const {
  for (uint32_t length = 1, code = 0, at = 0; length < 16; ++length, bits >>= 1) {
    code = code * 2 + (bits & 1);  // counted from the first code of this length
    if (code < counts_[length]) return entries_[at + code];
    code -= counts_[length];
    at += counts_[length];
  }
  return kInvalid;
}

void Inflater::fail(const char* reason) const {
  throw std::runtime_error(bit_ > size_ * 8 ? "Truncated compressed stream" : reason);
}

uint32_t Inflater::take(int bits) {
  const uint64_t value = load(&input_[bit_ / 8]) >> bit_ % 8;
  if ((bit_ += bits) > size_ * 8) fail("");
  return static_cast<uint32_t>(value & ((uint64_t{1} << bits) - 1));
}

void Inflater::skip(size_t bytes) {
  if ((bit_ += bytes * 8) > size_ * 8) fail("");
}

void Inflater::header() {
  const size_t start = bit_;
  const uint32_t method = take(8), flags = take(8);
  if ((is_gzip_ = method == 0x1F && flags == 0x8B)) {
    const uint32_t packing = take(8), fields = take(8);
    if (packing != 8 || fields > 31) fail("an unknown header");
    skip(6);
    if (fields & 4) skip(take(16));
    for (uint32_t text : {8, 16})  // the name and the comment
      while (fields & text && take(8))
        if (bit_ - start > (kMargin - 16) * 8) fail("a header above the limit");
    if (fields & 2) skip(2);
  } else if ((method & 0x8F) != 8 || flags & 32 || (method << 8 | flags) % 31) {
    fail("an unknown header");
  }
  checksum_ = !is_gzip_;
  length_ = 0;
  first_ = made_;
  state_ = kBlock;
}

void Inflater::block() {
  is_last_block_ = take(1);
  const uint32_t kind = take(2);
  state_ = kind ? kSymbols : kStored;
  if (kind == 0) {
    take(-bit_ % 8);
    stored_left_ = take(16);
    if ((stored_left_ ^ take(16)) != 0xFFFF) fail("a bad block length");
  } else if (kind == 1) {
    uint8_t lengths[288];
    for (int n = 0; n < 288; ++n) lengths[n] = n < 144 ? 8 : n < 256 ? 9 : n < 280 ? 7 : 8;
    literals_.build(lengths, 288, kTables.literals);
    std::fill_n(lengths, 32, 5);
    distances_.build(lengths, 32, kTables.distances);
  } else if (kind == 2) {
    dynamic_codes();
  } else {
    fail("a bad block type");
  }
}

void Inflater::dynamic_codes() {
  static constexpr uint8_t kOrder[] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
  const size_t literals = take(5) + 257, total = literals + take(5) + 1, given = take(4) + 4;
  uint8_t lengths[288 + 32] = {};
  for (size_t i = 0; i < given; ++i) lengths[kOrder[i]] = take(3);
  PrefixCode code;
  if (!code.build(lengths, 19, kTables.lengths)) fail("bad code lengths");
  for (size_t at = 0; at < total;) {
    const uint32_t entry = code.look_up(load(&input_[bit_ / 8]) >> bit_ % 8), symbol = entry >> 16;
    if (entry & PrefixCode::kRare) fail("bad code lengths");
    take(entry & 63);
    const size_t times = symbol < 16 ? 1 : symbol == 16 ? 3 + take(2) : symbol == 17 ? 3 + take(3) : 11 + take(7);
    if (at + times > total || (symbol == 16 && !at)) fail("bad code lengths");
    std::memset(lengths + at, symbol < 16 ? symbol : symbol == 16 ? lengths[at - 1] : 0, times);
    at += times;
  }
  if (!literals_.build(lengths, literals, kTables.literals) ||
      !distances_.build(lengths + literals, total - literals, kTables.distances))
    fail("bad code lengths");
}

void Inflater::stored() {
  const size_t count = std::min(stored_left_, kFull - made_);
  skip(count);
  std::memcpy(&window_[made_], &input_[bit_ / 8 - count], count);
  made_ += count;
  if (!(stored_left_ -= count)) state_ = is_last_block_ ? kTrailer : kBlock;
}

// A refill leaves at least 56 bits, and a match takes at most 48. So the next entry is looked up before the match is
// copied, and three literals, of at most 15, 11 and 11 bits, need one refill.
void Inflater::symbols() {
  const uint8_t *in = &input_[bit_ / 8], *const in_stop = input_.data() + (ended_ ? size_ + 16 : size_ - 32);
  uint8_t *out = &window_[made_], *const out_stop = &window_[kFull], *const first = &window_[first_];
  uint64_t bits = 0;
  unsigned count = 0;
  const auto refill = [&] {
    bits |= load(in) << count;
    in += (63 - count) / 8;
    count |= 56;
  };
  const auto consume = [&](uint32_t entry) {
    bits >>= entry & 63;
    count -= entry & 63;
  };
  const auto put = [&](uint32_t entry) {
    *out++ = static_cast<uint8_t>(entry >> 16);
    consume(entry);
    return literals_.look_up(bits);
  };
  refill();
  consume(bit_ % 8);
  refill();
  const char* damage = nullptr;
  for (uint32_t entry = literals_.look_up(bits); in < in_stop && out < out_stop;) {
    if (entry & PrefixCode::kLiteral) {
      entry = put(entry);
      for (int more = 0; more < 2 && entry & PrefixCode::kLiteral; ++more) entry = put(entry);
      refill();
      if (entry & PrefixCode::kLiteral) continue;
    }
    if (entry & PrefixCode::kRare) {
      if (entry == PrefixCode::kLong) {
        entry = literals_.search(bits);
        continue;
      }
      consume(entry);
      if (entry >> 15 != PrefixCode::kEnd >> 15) damage = "a bad code";
      state_ = is_last_block_ ? kTrailer : kBlock;
      break;
    }
    const size_t length = value_of(entry, bits);
    consume(entry);
    if ((entry = distances_.look_up(bits)) == PrefixCode::kLong) entry = distances_.search(bits);
    const size_t distance = value_of(entry, bits);
    consume(entry);
    if (entry & PrefixCode::kRare || distance > size_t(out - first)) {
      damage = "a bad distance";
      break;
    }
    refill();
    entry = literals_.look_up(bits);
    copy_match(out, distance, length);
    out += length;
  }
  bit_ = (in - input_.data()) * 8 - count;
  if (damage || bit_ > size_ * 8) fail(damage);
  made_ = out - window_.data();
}

void Inflater::trailer() {
  take(-bit_ % 8);
  if (take(32) != (is_gzip_ ? checksum_ : __builtin_bswap32(checksum_))) fail("a wrong checksum");
  if (is_gzip_ && take(32) != length_) fail("a wrong length");
  state_ = kHeader;
}

void Inflater::step() {
  if (made_ >= kFull) {
    const size_t dropped = made_ - kHistory;
    std::memmove(window_.data(), &window_[dropped], kHistory);
    first_ -= std::min(first_, dropped);
    given_ = made_ = kHistory;
  }
  switch (state_) {
    case kHeader: return header();
    case kBlock: return block();
    case kTrailer: return trailer();
    case kStored: stored(); break;
    case kSymbols: symbols(); break;
  }
  checksum_ = (is_gzip_ ? crc32 : adler32)(checksum_, &window_[given_], made_ - given_);
  length_ += static_cast<uint32_t>(made_ - given_);
}

void Inflater::feed(std::string_view piece) {
  const size_t used = size_ - unread();
  input_.resize(size_);
  input_.erase(input_.begin(), input_.begin() + used);
  input_.reserve(input_.size() + piece.size() + kPadding);
  input_.insert(input_.end(), piece.begin(), piece.end());
  size_ = input_.size();
  bit_ -= used * 8;
  input_.resize(size_ + kPadding);
  ended_ = piece.empty();
}

size_t Inflater::read(uint8_t* out, size_t size) {
  if (bit_ > size_ * 8) fail("");
  for (size_t done = 0;; step()) {
    const size_t count = std::min(size - done, made_ - given_);
    std::copy_n(&window_[given_], count, out + done);
    given_ += count;
    done += count;
    if (given_ < made_ || (ended_ ? state_ == kHeader && !unread() : unread() < kMargin)) return done;
  }
}

}  // namespace feedline
