// Finding the records of a file, a chunk at a time. Only headers need to be inside a chunk.
#pragma once

#include <vector>

#include "bytes.h"

namespace feedline {

constexpr uint64_t kLargestRecord = (1ull << 31) - 1;
// In a tar file, this is the name of a block of zeros, and comes before the name of a link.
constexpr char kNoFile = '\0';

struct Scan {
  std::vector<int64_t> spans;      // offset and size of each record
  std::vector<std::string> names;  // of tar members
  int64_t next = 0;                // where the next chunk starts; `end` when all is done
  int64_t need = 0;                // the bytes that it must have for the scan to go on
};

// `chunk` holds the file's bytes from `base` on, and the records stop at `end`.
Scan scan_tfrecords(Bytes chunk, int64_t base, int64_t end);  // spans include the frame
Scan scan_prefixed(Bytes chunk, int64_t base, int64_t end);   // a 64-bit length, then the span
Scan scan_tar(Bytes chunk, int64_t base, int64_t end);        // the contents of regular files, and see kNoFile

// The payload of one framed record, with both checksums verified.
Bytes tfrecord_payload(Bytes record);
// Writes `payload.size + 16` bytes.
void frame_tfrecord(Bytes payload, uint8_t* out);

}  // namespace feedline
