// Places in JPEG files from which entropy decoding can start, so that a later crop passes over little that it does
// not need. Decoders note them as they go by, in memory that threads and processes share without a lock.
#pragma once

#include <atomic>

#include "image.h"

namespace feedline {

// A position in a scan and the DC predictors there, as scan.cc packs them. 0 is one that nobody has passed yet.
using SeekPoint = std::atomic<uint64_t>;

class SeekIndex {
 public:
  // The memory starts as zeros. It holds the number of words in use, a hash table of offsets, and for each file its
  // 128-bit hash and its points. Nothing is ever removed: a full index keeps the files that came first.
  SeekIndex(void* memory, size_t bytes);

  // The `count` points of the file with this content, or null if the index is full.
  SeekPoint* points(const uint8_t* data, size_t size, size_t count);

 private:
  std::atomic<uint64_t>* words_;
  size_t size_, slots_;
};

}  // namespace feedline
