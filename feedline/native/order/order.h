// Keyed hashing and permutations: the arithmetic behind row order and row keys.
#pragma once

#include <cstddef>
#include <cstdint>

namespace feedline {

// The SplitMix64 step of `key` for the counter `value`. `derive_many` in blocks/keys.py is the same in NumPy.
inline uint64_t mix(uint64_t key, uint64_t value) {
  uint64_t z = key + (value + 1) * 0x9E3779B97F4A7C15ull;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
  return z ^ (z >> 31);
}

// Sends each position to another in its window of [0, total). Takes constant memory and time per position.
void permute(const int64_t* positions, int64_t* out, size_t count, int64_t total, int64_t window, uint64_t key,
             bool inverse);

}  // namespace feedline
