#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "example.h"
#include "mind.h"
#include "scan.h"

namespace py = pybind11;
using namespace feedline;
using U8 = py::array_t<uint8_t, py::array::c_style>;
using I64 = py::array_t<int64_t, py::array::c_style>;
using Names = std::vector<std::string>;

namespace {

Bytes view(const U8& data) { return {data.data(), static_cast<size_t>(data.size())}; }
Bytes view(std::string_view data) { return {reinterpret_cast<const uint8_t*>(data.data()), data.size()}; }

template <class T>
Sink<T> sink(py::array_t<T, py::array::c_style>& out) {
  return {out.mutable_data(), static_cast<size_t>(out.size())};
}

// Rows of (offset, size) within a buffer. It can be used without the GIL.
struct Spans {
  Bytes whole;
  const int64_t* pairs;
  py::ssize_t count;

  Spans(const U8& data, const I64& spans) : whole(view(data)), pairs(spans.data()), count(spans.size() / 2) {}

  Bytes operator[](py::ssize_t i) const {
    Bytes rest = whole;
    rest.take(pairs[2 * i]);
    return rest.take(pairs[2 * i + 1]);
  }

  void store(Bytes part, int64_t* pair) const {
    pair[0] = part.size ? part.data - whole.data : 0;
    pair[1] = part.size;
  }
};

template <Scan (*scanner)(Bytes, int64_t, int64_t)>
py::tuple scan(U8 chunk, int64_t base, int64_t end) {
  if (base < 0 || end < base) throw py::value_error("scan: the range is not within a file");
  const Bytes bytes = view(chunk);
  Scan found;
  {
    py::gil_scoped_release unlocked;
    found = scanner(bytes, base, end);
  }
  py::list names;
  for (const std::string& name : found.names) names.append(py::bytes(name));
  const py::ssize_t count = found.spans.size() / 2;
  return py::make_tuple(I64({count, py::ssize_t{2}}, found.spans.data()), names, found.next, found.need);
}

void read_spans(int file, I64 offsets, U8 data, I64 places) {
  const Spans spans(data, places);
  if (offsets.size() != spans.count) throw py::value_error("read_spans: offsets and places differ in size");
  uint8_t* out = data.mutable_data();
  const int64_t* offset = offsets.data();
  py::gil_scoped_release unlocked;
  for (py::ssize_t i = 0; i < spans.count;) {
    Bytes run = spans[i];
    int64_t from = offset[i];
    const auto follows = [&](py::ssize_t next) {
      return offset[next] - from == static_cast<int64_t>(run.size) && spans[next].data == run.data + run.size;
    };
    while (++i < spans.count && follows(i)) run.size += spans[i].size;
    while (run.size) {
      const ssize_t got = pread(file, out + (run.data - spans.whole.data), run.size, from);
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) throw std::system_error(errno, std::generic_category());
      if (!got) damaged("the file ends before this record does; it has changed since it was indexed.");
      run.take(got);
      from += got;
    }
  }
}

py::tuple find_all_features(U8 data, I64 records, Names names, std::vector<int> kinds) {
  if (kinds.size() != names.size()) throw py::value_error("find_features: names and kinds differ in size");
  const Spans spans(data, records);
  const py::ssize_t width = names.size(), rows = spans.count;
  I64 lists({width, rows, py::ssize_t{2}}), counts({width, rows});
  int64_t *list = lists.mutable_data(), *count = counts.mutable_data();
  {
    py::gil_scoped_release unlocked;
    static const char* const kKinds[] = {"", "bytes", "floats", "integers"};
    std::vector<Feature> found(width);
    for (py::ssize_t row = 0; row < rows; ++row) {
      find_features(tfrecord_payload(spans[row]), names, found.data());
      for (py::ssize_t k = 0; k < width; ++k) {
        if (found[k].count > 0 && found[k].kind != kinds[k])
          damaged("the feature \"" + names[k] + "\" holds " + kKinds[found[k].kind] + ", not " +
                  kKinds[kinds[k] & 3] + ".");
        spans.store(found[k].count > 0 ? found[k].lists : Bytes{}, list + 2 * (k * rows + row));
        count[k * rows + row] = found[k].count;
      }
    }
  }
  return py::make_tuple(lists, counts);
}

template <class T, void (*read)(Bytes, Sink<T>&)>
void fill(U8 data, I64 parts, py::array_t<T, py::array::c_style> values) {
  const Spans spans(data, parts);
  Sink<T> out = sink(values);
  py::gil_scoped_release unlocked;
  for (py::ssize_t i = 0; i < spans.count; ++i) read(spans[i], out);
}

void fill_bytes(U8 data, I64 lists, I64 values) {
  const Spans spans(data, lists);
  Sink<int64_t> out = sink(values);
  for (py::ssize_t i = 0; i < spans.count; ++i) read_bytes(spans[i], spans.whole.data, out);
}

// Per name: an integer, a real and the span of a text for every row. `types` says which of them must be there.
py::tuple find_all_scalars(U8 data, I64 records, Names names, std::vector<int> types) {
  if (types.size() != names.size()) throw py::value_error("find_scalars: names and types differ in size");
  const Spans spans(data, records);
  const py::ssize_t width = names.size(), rows = spans.count;
  I64 integers({width, rows}), texts({width, rows, py::ssize_t{2}});
  py::array_t<double> reals({width, rows});
  int64_t *integer = integers.mutable_data(), *text = texts.mutable_data();
  double* real = reals.mutable_data();
  {
    py::gil_scoped_release unlocked;
    std::vector<Scalar> found(width);
    for (py::ssize_t row = 0; row < rows; ++row) {
      find_scalars(spans[row], names, found.data());
      for (py::ssize_t k = 0; k < width; ++k) {
        if (found[k].type != types[k] && !(found[k].type == Scalar::kInteger && types[k] == Scalar::kReal))
          damaged("the field \"" + names[k] + "\" is missing, or is not of the schema's type.");
        integer[k * rows + row] = found[k].integer;
        real[k * rows + row] = found[k].real;
        spans.store(found[k].text, text + 2 * (k * rows + row));
      }
    }
  }
  return py::make_tuple(integers, reals, texts);
}

I64 split_blobs(U8 data, I64 records, py::ssize_t width) {
  const Spans spans(data, records);
  I64 fields({width, spans.count, py::ssize_t{2}});
  int64_t* out = fields.mutable_data();
  std::vector<Bytes> found(width);
  for (py::ssize_t row = 0; row < spans.count; ++row) {
    split_blob(spans[row], width, found.data());
    for (py::ssize_t k = 0; k < width; ++k) spans.store(found[k], out + 2 * (k * spans.count + row));
  }
  return fields;
}

I64 count_all_packed(U8 data, I64 fields) {
  const Spans spans(data, fields);
  I64 counts(spans.count);
  for (py::ssize_t i = 0; i < spans.count; ++i) counts.mutable_data()[i] = count_packed(spans[i]);
  return counts;
}

void copy_span(Bytes span, Sink<uint8_t>& out) { std::copy_n(span.data, span.size, out.take(span.size)); }

}  // namespace

PYBIND11_MODULE(_records, m) {
  const auto data = py::arg("data").noconvert(), out = py::arg("out").noconvert();
  const auto spans = py::arg("spans");

  m.def("scan_tfrecords", scan<scan_tfrecords>);
  m.def("scan_prefixed", scan<scan_prefixed>);
  m.def("scan_tar", scan<scan_tar>);
  m.def("read_spans", read_spans, py::arg("file"), py::arg("offsets"), data, spans);
  m.def("gather", fill<uint8_t, copy_span>, data, spans, out);

  m.def("list_features", [](U8 record) { return list_features(tfrecord_payload(view(record))); });
  m.def("find_features", find_all_features, data, spans, py::arg("names"), py::arg("kinds"));
  m.def("read_ints", fill<int64_t, read_ints>, data, spans, out);
  m.def("read_floats", fill<float, read_floats>, data, spans, out);
  m.def("read_bytes", fill_bytes, data, spans, out);
  m.def("pack_varints", [](I64 values) { return py::bytes(pack_varints(values.data(), values.size())); });
  m.def("frame_tfrecord", [](std::string_view payload) {
    if (payload.size() > kLargestRecord) throw py::value_error("the record is over 2 GiB.");
    std::string framed(payload.size() + 16, '\0');
    frame_tfrecord(view(payload), reinterpret_cast<uint8_t*>(framed.data()));
    return py::bytes(framed);
  });

  m.def("find_scalars", find_all_scalars, data, spans, py::arg("names"), py::arg("types"));
  m.def("split_blobs", split_blobs, data, spans, py::arg("fields"));
  m.def("count_packed", count_all_packed, data, spans);
  m.def("unpack_ints", fill<int64_t, unpack_ints>, data, spans, out);
  m.def("pack_ints", [](I64 values) { return py::bytes(pack_ints(values.data(), values.size())); });
}
