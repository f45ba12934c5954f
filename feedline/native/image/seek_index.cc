#include "seek_index.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace feedline {
namespace {

constexpr size_t kWordsPerSlot = 64, kProbes = 16;

uint64_t folded_product(uint64_t a, uint64_t b) {
  const __uint128_t product = __uint128_t(a) * b;
  return uint64_t(product) ^ uint64_t(product >> 64);
}

// Eight lanes that each take every eighth word. A lane's step can be undone, so one changed word always shows in it.
std::array<uint64_t, 2> hash_of(const uint8_t* data, size_t size) {
  constexpr uint64_t kFirst = 0x9E3779B97F4A7C15, kSecond = 0xBF58476D1CE4E5B9;
  uint64_t lanes[8] = {1, 2, 3, 4, 5, 6, 7, 8};
  const auto take = [&](const uint8_t* at) {
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      uint64_t word;
      std::memcpy(&word, at + 8 * i, 8);
      word = (lanes[i] ^ word) * kFirst;
      lanes[i] = word ^ word >> 29;
    }
  };
  size_t done = 0;
  for (; done + 64 <= size; done += 64) take(data + done);
  uint8_t rest[64] = {};
  std::copy(data + done, data + size, rest);
  take(rest);
  std::array<uint64_t, 2> hash{size, ~size};
  for (uint64_t lane : lanes) hash = {folded_product(hash[0] ^ lane, kFirst), folded_product(hash[1] + lane, kSecond)};
  return hash;
}

}  // namespace

SeekIndex::SeekIndex(void* memory, size_t bytes)
    : words_(static_cast<std::atomic<uint64_t>*>(memory)), size_(bytes / 8), slots_(size_ / kWordsPerSlot) {}

SeekPoint* SeekIndex::points(const uint8_t* data, size_t size, size_t count) {
  if (!slots_) return nullptr;
  auto hash = hash_of(data, size);
  hash[1] += count;
  for (size_t probe = 0; probe < kProbes; ++probe) {
    auto& slot = words_[1 + (hash[0] + probe) % slots_];
    uint64_t at = slot.load();
    if (!at) {  // An entry is whole before the table names it, so a process that dies here leaves only a gap.
      const uint64_t made = 1 + slots_ + words_[0].fetch_add(2 + count);
      if (made + 2 + count > size_) return nullptr;
      words_[made] = hash[0], words_[made + 1] = hash[1];
      if (slot.compare_exchange_strong(at, made)) at = made;
    }
    if (at < size_ && count + 2 <= size_ - at && words_[at] == hash[0] && words_[at + 1] == hash[1])
      return words_ + at + 2;
  }
  return nullptr;
}

}  // namespace feedline
