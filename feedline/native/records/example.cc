#include "example.h"

#include <algorithm>

namespace feedline {
namespace {

enum Wire { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
constexpr uint64_t kHighBits = 0x8080808080808080;

[[noreturn]] void malformed() { damaged("the record is no valid tf.train.Example."); }

inline uint64_t varint(Bytes& in) {
  uint64_t value = 0;
  for (size_t i = 0; i < 10 && i < in.size; ++i) {
    value |= uint64_t{in.data[i] & 127u} << 7 * i;
    if (in.data[i] < 128) return in.take(i + 1), value;
  }
  malformed();
}

struct Field {
  uint64_t number;
  unsigned wire;
  Bytes body;
};

Field any_field(Bytes& in) {
  const uint64_t tag = varint(in);
  const unsigned wire = tag & 7;
  uint64_t size = wire == kFixed64 ? 8 : 4;
  if (wire == kDelimited) {
    size = varint(in);
  } else if (wire == kVarint) {
    Bytes rest = in;
    varint(rest);
    size = in.size - rest.size;
  } else if (wire != kFixed64 && wire != kFixed32) {
    malformed();
  }
  if (tag < 8 || size > in.size) malformed();
  return {tag >> 3, wire, in.take(size)};
}

// Nearly every field is a short message or string.
[[gnu::always_inline]] inline Field next_field(Bytes& in) {
  if (in.size < 3 || (in.data[0] & 0x87) != kDelimited || in.data[0] < 8 || (in.data[1] & in.data[2]) >= 128)
    return any_field(in);
  const bool longer = in.data[1] >= 128;
  const uint8_t* head = in.take(2 + longer).data;
  const size_t size = (head[1] & 127) | (longer ? head[2] << 7 : 0);
  if (size > in.size) malformed();
  return {static_cast<uint64_t>(head[0] >> 3), kDelimited, in.take(size)};
}

template <class Visit>
void each_message(Bytes in, uint64_t number, Visit visit) {
  while (in.size) {
    const Field field = next_field(in);
    if (field.number != number) continue;
    if (field.wire != kDelimited) malformed();
    visit(field.body);
  }
}

template <class Visit>
void each_feature(Bytes example, Visit visit) {
  each_message(example, 1, [&](Bytes features) {
    each_message(features, 1, [&](Bytes entry) {
      Bytes name, feature;
      each_message(entry, 1, [&](Bytes body) { name = body; });
      each_message(entry, 2, [&](Bytes body) { feature = body; });
      visit(name.text(), feature);
    });
  });
}

// Visits one string, or one run of numbers. A number that is not packed is a run of one.
template <class Visit>
void each_run(Bytes lists, Kind kind, Visit visit) {
  const unsigned single = kind == kInts ? kVarint : kind == kFloats ? kFixed32 : kDelimited;
  each_message(lists, kind, [&](Bytes list) {
    while (list.size) {
      const auto [number, wire, run] = next_field(list);
      if (number != 1) continue;
      const bool cut = kind == kFloats ? run.size % 4 : kind == kInts && run.size && run.data[run.size - 1] >= 128;
      if (cut || (wire != kDelimited && wire != single)) malformed();
      visit(run);
    }
  });
}

size_t count_varints(Bytes run) {
  size_t count = 0, i = 0;
  for (; i + 32 <= run.size; i += 32) {
    uint8_t ends = 0;  // a byte wide, so that the loop is vectorised
    for (size_t k = 0; k < 32; ++k) ends += run.data[i + k] < 128;
    count += ends;
  }
  for (; i < run.size; ++i) count += run.data[i] < 128;
  return count;
}

// As in any protobuf oneof, lists of one kind add up and a list of another kind starts afresh.
Feature inspect(Bytes message) {
  Feature feature{message, kNoKind, 0};
  while (message.size) {
    const Bytes rest = message;
    const uint64_t number = next_field(message).number;
    if (number <= kInts && number != feature.kind) feature = {rest, static_cast<Kind>(number), 0};
  }
  each_run(feature.lists, feature.kind, [&](Bytes run) {
    feature.count += feature.kind == kInts ? count_varints(run) : feature.kind == kFloats ? run.size / 4 : 1;
  });
  return feature;
}

// The varint that fills `word`, whose other bytes are zero.
inline uint64_t squeeze(uint64_t word) {
  word = (word & 0x007F007F007F007F) | (word & 0x7F007F007F007F00) >> 1;
  word = (word & 0x00003FFF00003FFF) | (word & 0x3FFF00003FFF0000) >> 2;
  return (word & 0x0FFFFFFF) | (word & 0x0FFFFFFF00000000) >> 4;
}

// Lengths vary at random in real data, so they are worked out without branches, two values to a word.
void unpack_varints(Bytes run, Sink<int64_t>& sink) {
  Sink<int64_t> out = sink;
  while (run.size >= 8) {
    const uint64_t word = load<uint64_t>(run.data), ends = ~word & kHighBits, later = ends & (ends - 1);
    if (ends == kHighBits) {
      int64_t* eight = out.take(8);
      for (int k = 0; k < 8; ++k) eight[k] = word >> 8 * k & 255;
      run.take(8);
    } else if (later) {
      int64_t* pair = out.take(2);
      pair[0] = squeeze(word & (ends ^ (ends - 1)));
      pair[1] = squeeze((word & (later ^ (later - 1))) >> (__builtin_ctzll(ends) + 1));
      run.take(__builtin_ctzll(later) / 8 + 1);
    } else {
      *out.take(1) = varint(run);
    }
  }
  while (run.size) *out.take(1) = varint(run);
  sink = out;
}

}  // namespace

std::vector<std::tuple<std::string, int, int64_t>> list_features(Bytes example) {
  std::vector<std::tuple<std::string, int, int64_t>> found;
  each_feature(example, [&](std::string_view name, Bytes message) {
    const Feature feature = inspect(message);
    found.emplace_back(name, feature.kind, feature.count);
  });
  each_message(example, 2, [](Bytes lists) {
    if (lists.size) damaged("the record is a SequenceExample, whose feature lists cannot be read.");
  });
  return found;
}

void find_features(Bytes example, const std::vector<std::string>& names, Feature* found) {
  std::fill_n(found, names.size(), Feature{});
  each_feature(example, [&](std::string_view name, Bytes message) {
    const auto at = std::lower_bound(names.begin(), names.end(), name);
    if (at != names.end() && *at == name) found[at - names.begin()] = inspect(message);
  });
}

void read_ints(Bytes lists, Sink<int64_t>& out) {
  each_run(lists, kInts, [&](Bytes run) { unpack_varints(run, out); });
}

void read_floats(Bytes lists, Sink<float>& out) {
  each_run(lists, kFloats, [&](Bytes run) {
    if (run.size) std::memcpy(out.take(run.size / 4), run.data, run.size);
  });
}

void read_bytes(Bytes lists, const uint8_t* origin, Sink<int64_t>& out) {
  each_run(lists, kBytes, [&](Bytes value) {
    int64_t* span = out.take(2);
    span[0] = value.data - origin;
    span[1] = value.size;
  });
}

std::string pack_varints(const int64_t* values, size_t count) {
  std::string out;
  for (size_t i = 0; i < count; ++i) {
    uint64_t value = values[i];
    for (; value >= 128; value >>= 7) out.push_back(static_cast<char>(value | 128));
    out.push_back(static_cast<char>(value));
  }
  return out;
}

}  // namespace feedline
