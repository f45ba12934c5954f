// Every parser of record files, on the same bytes. Outputs have exactly the size that was counted.
#include <cstdlib>

#include "records/example.h"
#include "records/mind.h"
#include "records/scan.h"

using namespace feedline;

namespace {

const std::vector<std::string> kNames = {"box", "id", "name", "payload", "score", "tags", "tokens"};

template <class Parse>
void refusable(Parse parse) {
  try {
    parse();
  } catch (const std::invalid_argument&) {
  }
}

template <class T, class Read>
void fill(size_t count, Read read) {
  std::vector<T> values(count);
  Sink<T> out{values.data(), count};
  read(out);
  if (out.size) std::abort();
}

void example(Bytes payload) {
  refusable([&] { list_features(payload); });
  std::vector<Feature> found(kNames.size());
  find_features(payload, kNames, found.data());
  for (const Feature& feature : found) {
    if (feature.kind == kInts) fill<int64_t>(feature.count, [&](auto& out) { read_ints(feature.lists, out); });
    if (feature.kind == kFloats) fill<float>(feature.count, [&](auto& out) { read_floats(feature.lists, out); });
    if (feature.kind == kBytes)
      fill<int64_t>(2 * feature.count, [&](auto& out) { read_bytes(feature.lists, payload.data, out); });
  }
}

// Scans with chunks no larger than the scanner asks for, and with the whole file at once.
template <class Visit>
void scan(Scan (*scanner)(Bytes, int64_t, int64_t), Bytes file, Visit visit) {
  const int64_t end = file.size;
  std::vector<int64_t> spans;
  for (int64_t at = 0, need = 0; at < end;) {
    const std::vector<uint8_t> chunk(file.data + at, file.data + at + need);
    const Scan part = scanner({chunk.data(), chunk.size()}, at, end);
    if (part.next == at && part.need <= need) std::abort();
    spans.insert(spans.end(), part.spans.begin(), part.spans.end());
    at = part.next, need = part.need;
  }
  if (spans != scanner(file, 0, end).spans) std::abort();
  for (size_t i = 0; i < spans.size(); i += 2) {
    if (spans[i] + spans[i + 1] > end) std::abort();
    visit(Bytes{file.data + spans[i], static_cast<size_t>(spans[i + 1])});
  }
}

// A copy whose 512-byte blocks have valid tar checksums, which mutation alone would rarely find.
std::vector<uint8_t> with_tar_checksums(Bytes in) {
  std::vector<uint8_t> file(in.data, in.data + in.size);
  for (size_t at = 0; at + 512 <= file.size(); at += 512) {
    if (!file[at + 124]) continue;
    std::memset(&file[at + 148], ' ', 8);
    unsigned sum = 0;
    for (size_t i = 0; i < 512; ++i) sum += file[at + i];
    for (int digit = 5; digit >= 0; --digit, sum /= 8) file[at + 148 + digit] = '0' + sum % 8;
  }
  return file;
}

void packed(Bytes field) {
  fill<int64_t>(count_packed(field), [&](auto& out) { unpack_ints(field, out); });
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Bytes in{data, size};
  refusable([&] { example(in); });
  refusable([&] { scan(scan_tfrecords, in, [](Bytes record) { example(tfrecord_payload(record)); }); });
  refusable([&] { scan(scan_prefixed, in, [](Bytes) {}); });
  refusable([&] {
    const std::vector<uint8_t> file = with_tar_checksums(in);
    scan(scan_tar, {file.data(), file.size()}, [](Bytes) {});
  });
  refusable([&] {
    std::vector<Scalar> found(kNames.size());
    find_scalars(in, kNames, found.data());
  });
  refusable([&] { packed(in); });
  refusable([&] {
    Bytes fields[2];
    split_blob(in, 2, fields);
    packed(fields[1]);
  });
  return 0;
}
