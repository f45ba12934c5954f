#include "order.h"

#include <algorithm>

namespace feedline {
namespace {

// A Feistel network over the next power of two, repeated until the result falls inside the range.
class Permutation {
 public:
  Permutation() = default;
  Permutation(uint64_t size, uint64_t key) : size_(size) {
    int bits = 6;  // narrower halves reach too few of the possible orders
    while ((uint64_t{1} << bits) < size) ++bits;
    shift_ = bits / 2;
    low_mask_ = (uint64_t{1} << shift_) - 1;
    high_mask_ = (uint64_t{1} << (bits - shift_)) - 1;
    rounds_ = bits < 16 ? kMostRounds : 4;
    for (int i = 0; i < rounds_; ++i) keys_[i] = mix(key, i);
  }

  uint64_t forward(uint64_t x) const {
    do {
      uint64_t low = x & low_mask_, high = x >> shift_;
      for (int i = 0; i < rounds_; i += 2) {
        high ^= scramble(low, keys_[i]) & high_mask_;
        low ^= scramble(high, keys_[i + 1]) & low_mask_;
      }
      x = high << shift_ | low;
    } while (x >= size_);
    return x;
  }

  uint64_t backward(uint64_t x) const {
    do {
      uint64_t low = x & low_mask_, high = x >> shift_;
      for (int i = rounds_ - 2; i >= 0; i -= 2) {
        low ^= scramble(high, keys_[i + 1]) & low_mask_;
        high ^= scramble(low, keys_[i]) & high_mask_;
      }
      x = high << shift_ | low;
    } while (x >= size_);
    return x;
  }

 private:
  static constexpr int kMostRounds = 10;

  static uint64_t scramble(uint64_t half, uint64_t key) {
    uint64_t z = (half + key) * 0xBF58476D1CE4E5B9ull;
    return ((z ^ (z >> 29)) * 0x94D049BB133111EBull) >> 32;
  }

  uint64_t size_ = 0, low_mask_ = 0, high_mask_ = 0, keys_[kMostRounds] = {};
  int shift_ = 0, rounds_ = 0;
};

}  // namespace

void permute(const int64_t* positions, int64_t* out, size_t count, int64_t total, int64_t window, uint64_t key,
             bool inverse) {
  Permutation order;
  int64_t start = 0, size = 0;
  for (size_t i = 0; i < count; ++i) {
    const int64_t position = positions[i];
    if (position < start || position - start >= size) {
      start = position / window * window;
      size = std::min(window, total - start);
      order = Permutation(size, mix(key, start));
    }
    out[i] = start + (inverse ? order.backward(position - start) : order.forward(position - start));
  }
}

}  // namespace feedline
