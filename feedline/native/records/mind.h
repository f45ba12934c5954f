// The payloads of MindRecord rows.
#pragma once

#include <vector>

#include "bytes.h"

namespace feedline {

struct Scalar {
  enum Type { kAbsent, kInteger, kReal, kText } type = kAbsent;
  int64_t integer = 0;
  double real = 0;  // also set for an integer
  Bytes text;
};

// Fills `found[i]` for each of `names`, which are sorted, from a MessagePack map.
void find_scalars(Bytes raw, const std::vector<std::string>& names, Scalar* found);
// Cuts a blob payload into its `count` fields.
void split_blob(Bytes blob, size_t count, Bytes* fields);

// An integer array is a count, two bits of width per element, and the elements.
size_t count_packed(Bytes packed);
void unpack_ints(Bytes packed, Sink<int64_t>& out);
std::string pack_ints(const int64_t* values, size_t count);

}  // namespace feedline
