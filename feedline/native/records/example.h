// tf.train.Example messages. Features are found and counted first, so that the caller can allocate exactly.
#pragma once

#include <tuple>
#include <vector>

#include "bytes.h"

namespace feedline {

// The field numbers of tf.train.Feature.
enum Kind { kNoKind = 0, kBytes = 1, kFloats = 2, kInts = 3 };

struct Feature {
  Bytes lists;  // the part of the Feature message that holds its values
  Kind kind = kNoKind;
  int64_t count = -1;  // -1 if the record lacks it
};

// Every feature's name, kind and number of values. A SequenceExample is refused.
std::vector<std::tuple<std::string, int, int64_t>> list_features(Bytes example);
// Fills `found[i]` for each of `names`, which are sorted.
void find_features(Bytes example, const std::vector<std::string>& names, Feature* found);

void read_ints(Bytes lists, Sink<int64_t>& out);
void read_floats(Bytes lists, Sink<float>& out);
// Gives each value's offset from `origin`, and its size.
void read_bytes(Bytes lists, const uint8_t* origin, Sink<int64_t>& out);

std::string pack_varints(const int64_t* values, size_t count);

}  // namespace feedline
