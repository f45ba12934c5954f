#include "huffman.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace feedline {

constexpr size_t kKeptTables = 16;

// Calls `visit(start, bits, step, value)` for each symbol and value that fits in `room` bits. `start` is the first
// pattern of that many bits to begin with them.
template <typename Visit>
FEEDLINE_INLINE void HuffmanTable::for_each_within(int room, int largest_size, Visit visit) const {
  for (uint32_t at = 0; at < 1u << room;) {
    const uint32_t entry = symbol[at << (kWindow - room)];
    const int bits = entry & 255, length = entry >> 16 & 255, size = entry >> 24;
    if (!entry || length > room) return;  // codes only get longer
    for (int raw = 0; bits <= room && size <= largest_size && raw < 1 << size; ++raw)
      visit(at + (raw << (room - bits)), bits, entry >> 8 & 255, 2 * raw < 1 << size ? raw + 1 - (1 << size) : raw);
    at += 1 << (room - length);
  }
}

void HuffmanTable::build_pairs() {
  uint32_t seconds[1 << kWindow];  // at (1 << n) + bits: the symbol that those n bits begin with
  uint32_t* const longest = seconds + (1 << (kWindow - 1));
  std::fill_n(longest, 1 << (kWindow - 1), 0);
  for_each_within(kWindow - 1, 6, [&](uint32_t start, int bits, int step, int value) {
    std::fill_n(longest + start, 1 << (kWindow - 1 - bits), Pair::second(bits, step, value));
  });
  for (int room = kWindow - 2; room >= 0; --room) {
    const uint32_t* __restrict longer = seconds + (2 << room);
    uint32_t* __restrict out = seconds + (1 << room);
    for (int bits = 0; bits < 1 << room; ++bits) out[bits] = int(longer[2 * bits] & 63) <= room ? longer[2 * bits] : 0;
  }
  std::fill_n(pair, 1 << kWindow, 0);
  for_each_within(kWindow, 7, [&](uint32_t start, int bits, int step, int value) {
    const int count = 1 << (kWindow - bits);
    if (step == kEndOfBlock) {
      std::fill_n(pair + start, count, Pair::first(0, 1, 0) + Pair::second(bits, step, 0));
    } else {
      for (int i = 0; i < count; ++i) pair[start + i] = Pair::first(bits, step, value) + seconds[count + i];
    }
  });
}

bool HuffmanTable::build(const uint8_t* codes, bool is_dc) {
  count_ = std::accumulate(codes, codes + 16, 0), is_dc_ = is_dc, has_runs_ = false;
  std::memcpy(codes_, codes, 16 + count_);
  const uint8_t* values = codes + 16;
  if (is_dc && std::any_of(values, values + count_, [](int size) { return size > 15; })) return false;
  uint32_t code = 0;
  int index = 0;
  std::fill_n(symbol, 1 << kWindow, 0);
  for (int length = 1; length <= 16; ++length, code <<= 1) {
    offset_[length] = index - int(code);
    if (code + codes[length - 1] >= (1u << length)) return false;  // a code of all ones is not allowed either
    for (int i = 0; i < codes[length - 1]; ++i, ++code, ++index)
      if (length <= kWindow)
        std::fill_n(symbol + (code << (kWindow - length)), 1 << (kWindow - length), entry(length, values[index]));
    limit_[length] = code << (16 - length);
  }
  if (!is_dc) build_pairs();
  return true;
}

// The runs that fit in n bits follow from those that fit in fewer: `shorter[(1 << n) + bits]`.
void HuffmanTable::build_runs() {
  if (has_runs_) return;
  has_runs_ = true;
  uint32_t shorter[1 << kWindow];
  for (int n = 1; n <= kWindow; ++n) {
    uint32_t* out = n == kWindow ? run : shorter + (1 << n);
    uint32_t at = 0;
    for (uint32_t first; at < 1u << n && (first = symbol[at << (kWindow - n)]) && int(first >> 16 & 255) <= n;) {
      const uint32_t end = at + (1 << (n - (first >> 16 & 255))), step = first >> 8 & 255, alone = first & 0xFFFF;
      const int left = n - int(first & 255);
      if (left <= 0) std::fill(out + at, out + end, alone), at = end;
      for (; at < end; at += 1 << left) {
        const uint32_t* __restrict rests = shorter + (1 << left);
        uint32_t* __restrict runs = out + at;
        for (int i = 0; i < 1 << left; ++i)
          runs[i] = alone + (rests[i] && step + (rests[i] >> 16) < kEndOfBlock - 1 ? rests[i] + (step << 16) : 0);
      }
    }
    std::fill(out + at, out + (1 << n), 0);
  }
}

bool HuffmanTable::is(const uint8_t* codes, bool is_dc) const {
  return is_dc == is_dc_ && !std::memcmp(codes_, codes, 16) && !std::memcmp(codes_ + 16, codes + 16, count_);
}

HuffmanTable* HuffmanTables::get(const uint8_t* codes, bool is_dc) {
  const auto found = std::find_if(kept_.begin(), kept_.end(), [&](const auto& one) { return one->is(codes, is_dc); });
  if (found != kept_.end()) {
    std::rotate(found, found + 1, kept_.end());
    return kept_.back().get();
  }
  if (kept_.size() < kKeptTables) kept_.insert(kept_.begin(), std::make_unique<HuffmanTable>());
  std::rotate(kept_.begin(), kept_.begin() + 1, kept_.end());
  if (kept_.back()->build(codes, is_dc)) return kept_.back().get();
  kept_.pop_back();
  return nullptr;
}

}  // namespace feedline
