#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <chrono>
#include <optional>

#include "chain.h"
#include "jpeg.h"
#include "kernels.h"

namespace py = pybind11;
using namespace feedline;
using Unlocked = py::gil_scoped_release;

namespace {

template <typename T>
using Array = py::array_t<T, py::array::c_style>;
using Bytes = Array<uint8_t>;
using Strided = py::array_t<uint8_t, 0>;

py::arg exact(const char* name) { return py::arg(name).noconvert(); }

void require(bool condition, const char* complaint) {
  if (!condition) throw py::value_error(complaint);
}

// A grey image may lack its last axis.
Extent extent_of(const py::array& image) {
  require((image.ndim() == 2 || image.ndim() == 3) && image.size() > 0 &&
              *std::max_element(image.shape(), image.shape() + image.ndim()) <= 1 << 28,
          "expected an image of shape (height, width[, channels])");
  return {int(image.shape(0)), int(image.shape(1)), image.ndim() == 3 ? int(image.shape(2)) : 1};
}

// Rows may be apart, as in a crop, but each must be contiguous.
bool has_whole_rows(const Strided& image) {
  const Extent extent = extent_of(image);
  return (extent.channels == 1 || image.strides(2) == 1) &&
         (extent.width == 1 || image.strides(1) == extent.channels) &&
         (extent.height == 1 || image.strides(0) >= ptrdiff_t(extent.row()));
}

Pixels pixels_of(const Strided& image) {
  require(has_whole_rows(image), "the image's rows must be contiguous");
  const Extent extent = extent_of(image);
  const ptrdiff_t row = extent.row(), stride = extent.height == 1 ? row : image.strides(0);
  return {extent, image.data(), stride, image.data() + (extent.height - 1) * stride + row};
}

template <typename A>
A exactly(py::handle value) {
  require(A::check_(value), "expected a uint8 array, and a contiguous one for an output or a file");
  return py::reinterpret_borrow<A>(value);
}

// A code is a tuple of a kind and its numbers, and then maybe bytes.
Edit edit_of(const py::tuple& code) {
  require(code.size() >= 1 && code.size() <= 1 + Edit::kMostNumbers, "an edit has too few or too many numbers");
  const auto kind = code[0].cast<unsigned>();
  require(kind < Edit::kKinds, "there is no such edit");
  Edit edit{Edit::Kind(kind), {}, {}};
  for (size_t i = 1; i < code.size(); ++i) {
    PyObject* value = PyTuple_GET_ITEM(code.ptr(), i);
    if (PyBytes_Check(value)) {
      edit.bytes.assign(PyBytes_AS_STRING(value), PyBytes_AS_STRING(value) + PyBytes_GET_SIZE(value));
    } else if ((edit.numbers[i - 1] = PyFloat_AsDouble(value)) == -1 && PyErr_Occurred()) {
      throw py::error_already_set();
    }
  }
  return edit;
}

std::vector<Edit> edits_of(py::handle codes) {
  std::vector<Edit> edits;
  for (py::handle code : codes) edits.push_back(edit_of(code.cast<py::tuple>()));
  return edits;
}

Bytes edited(py::handle image, const py::tuple& code) {
  Strided source = exactly<Strided>(image);
  if (!has_whole_rows(source)) source = Bytes(source);
  const Pixels pixels = pixels_of(source);
  const Chain chain(pixels, {edit_of(code)});
  const Extent made = chain.result();
  Bytes result =
      source.ndim() == 2 ? Bytes({made.height, made.width}) : Bytes({made.height, made.width, made.channels});
  uint8_t* out = result.mutable_data();
  {
    const Unlocked unlocked;
    chain.run(pixels.part(chain.needs()), out);
  }
  return result;
}

// An image or a JPEG file, and the images to make of it.
class Job {
 public:
  explicit Job(py::handle job) {
    const auto [source, views] = job.cast<std::pair<py::array, py::list>>();
    if (source.ndim() == 1) {
      file_ = exactly<Bytes>(source).data(), size_ = source.size();
    } else {
      pixels_ = pixels_of(exactly<Strided>(source));
    }
    for (py::handle view : views) {
      const auto [codes, out] = view.cast<std::pair<py::object, py::object>>();
      views_.push_back({edits_of(codes), extent_of(exactly<Bytes>(out)), exactly<Bytes>(out).mutable_data()});
    }
    require(!views_.empty(), "a job needs an output");
  }

  // Runs without the GIL. `seconds`, if given, are those of resizing and of the other edits.
  bool run(SeekIndex* index, double* seconds) const {
    std::unique_ptr<JpegDecoder> decoder;
    if (file_ && !(decoder = open_baseline(file_, size_))) {
      const py::gil_scoped_acquire locked;
      if (!(decoder = open_with_libjpeg(file_, size_))) return false;
    }
    const Extent from = decoder ? Extent{decoder->height, decoder->width, 3} : Extent(pixels_);
    std::vector<Chain> chains;
    int top = from.height, left = from.width, bottom = 0, right = 0;
    for (const View& view : views_) {
      const Chain& chain = chains.emplace_back(from, view.edits);
      const Extent made = chain.result();
      require(made.height == view.extent.height && made.width == view.extent.width && made.channels == view.extent.channels,
              "an output has another shape than its edits give");
      const Box box = chain.needs();
      top = std::min(top, box.top), bottom = std::max(bottom, box.top + box.height);
      left = std::min(left, box.left), right = std::max(right, box.left + box.width);
    }
    const Box all{top, left, bottom - top, right - left};
    Pixels pixels;
    if (!decoder) {
      pixels = pixels_.part(all);
    } else if (views_.size() == 1 && views_[0].edits.empty()) {
      return decoder->decode(all, index, views_[0].out);
    } else {
      thread_local Buffer buffer;
      const Extent part{all.height, all.width, 3};
      uint8_t* decoded = buffer.room(part.size());
      if (!decoder->decode(all, index, decoded)) return false;
      pixels = {part, decoded, ptrdiff_t(part.row()), decoded + part.size() + Buffer::kSlack};
    }
    if (seconds) seconds[1] -= thread_seconds() - seconds[0];
    for (size_t i = 0; i < chains.size(); ++i) {
      const Box box = chains[i].needs();
      chains[i].run(pixels.part({box.top - top, box.left - left, box.height, box.width}), views_[i].out, seconds);
    }
    if (seconds) seconds[1] += thread_seconds() - seconds[0];
    return true;
  }

 private:
  struct View {
    std::vector<Edit> edits;
    Extent extent;
    uint8_t* out;
  };

  const uint8_t* file_ = nullptr;
  size_t size_ = 0;
  Pixels pixels_{};
  std::vector<View> views_;
};

py::tuple edit(const py::list& given, std::optional<Bytes> memory, bool timed) {
  std::vector<Job> jobs;
  for (py::handle job : given) jobs.emplace_back(job);
  std::optional<SeekIndex> index;
  if (memory) {
    require(reinterpret_cast<uintptr_t>(memory->data()) % 8 == 0, "the seek index must be aligned");
    index.emplace(memory->mutable_data(), memory->size());
  }
  std::vector<size_t> refused;
  std::vector<double> ends;
  double seconds[2] = {};
  {
    const Unlocked unlocked;
    const auto began = std::chrono::steady_clock::now();
    for (size_t i = 0; i < jobs.size(); ++i) {
      if (!jobs[i].run(index ? &*index : nullptr, timed ? seconds : nullptr)) refused.push_back(i);
      if (timed) ends.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
    }
  }
  return py::make_tuple(refused, ends, seconds[0], seconds[1]);
}

py::tuple taps_of(int size, int to_size, unsigned kind, bool shrinking) {
  require(std::min(size, to_size) > 0 && std::max(size, to_size) <= 1 << 27 && kind < kInterpolations, "taps: bad sizes");
  const Taps taps({size, to_size, 0, to_size, false, false}, Interpolation(kind), shrinking);
  const bool listed = !taps.positions.empty();
  const int most = listed ? taps.most : *std::max_element(taps.count.begin(), taps.count.end());
  const float unit = 1.f / (1 << (kind == kLinear ? kPlainBits : kFineBits));
  Array<int32_t> places({to_size, most});
  Array<float> weights({to_size, most});
  int32_t* place = places.mutable_data();
  float* weight = weights.mutable_data();
  for (size_t i = 0; i < size_t(to_size); ++i)
    for (int k = 0; k < most; ++k) {
      const size_t at = i * taps.most + k;
      *place++ = taps.low + (listed ? taps.positions[at] : taps.first[i] + std::min(k, taps.count[i] - 1));
      *weight++ = listed ? taps.fractions[at] : taps.weights.empty() ? 1 : taps.weights[at] * unit;
    }
  return py::make_tuple(places, weights);
}

Filter filter_of(const Array<int32_t>& source, const Array<float>& weights, int size, int to_size) {
  require(source.ndim() == 2 && source.shape(0) == to_size && source.shape(1) <= 1 << 28 && weights.size() == source.size(),
          "expected positions and weights for each output");
  require(std::all_of(source.data(), source.data() + source.size(), [size](int at) { return at >= 0 && at < size; }),
          "a filter reaches outside the image");
  return {source.data(), weights.data(), int(source.shape(1))};
}

template <typename T>
void define_for(py::module_& m) {
  m.def(
      "combine",
      [](Array<T> a, float weight_a, Array<T> b, float weight_b, float offset, Array<T> out) {
        require(a.size() == out.size() && b.size() == out.size(), "combine: the sizes differ");
        T* to = out.mutable_data();
        const Unlocked unlocked;
        combine(a.data(), weight_a, b.data(), weight_b, offset, out.size(), to);
      },
      exact("a"), py::arg("weight_a"), exact("b"), py::arg("weight_b"), py::arg("offset"), exact("out"));

  m.def(
      "warp",
      [](Array<T> image, Array<double> matrix, int taps, Array<T> fill, Array<T> out) {
        const Extent from = extent_of(image), size = extent_of(out);
        require(matrix.size() == 9 && (taps == 1 || taps == 2 || taps == 4), "warp: bad matrix or taps");
        require(size.channels == from.channels && fill.size() == from.channels, "warp: the channels differ");
        T* to = out.mutable_data();
        const Unlocked unlocked;
        warp(image.data(), from, matrix.data(), taps, fill.data(), size, to);
      },
      exact("image"), exact("matrix"), py::arg("taps"), exact("fill"), exact("out"));

  m.def(
      "resample",
      [](Array<T> image, Array<int32_t> rows, Array<float> row_weights, Array<int32_t> columns,
         Array<float> column_weights, Array<T> out) {
        const Extent from = extent_of(image), size = extent_of(out);
        require(size.channels == from.channels, "resample: the channels differ");
        const Filter down = filter_of(rows, row_weights, from.height, size.height);
        const Filter across = filter_of(columns, column_weights, from.width, size.width);
        T* to = out.mutable_data();
        const Unlocked unlocked;
        resample(image.data(), from, from.row(), down, across, size, to);
      },
      exact("image"), exact("rows"), exact("row_weights"), exact("columns"), exact("column_weights"), exact("out"));
}

bool is_plain(const py::array& array) {
  return array.flags() & py::array::c_style && std::strchr("biuf", array.dtype().kind());
}

bool expand_all(const py::list& images, py::array tables, std::optional<Array<double>> formulas, bool planes,
                py::array out) {
  const int item = out.itemsize();
  require(is_plain(tables) && is_plain(out) && tables.itemsize() == item && item <= 8,
          "expand: expected plain numbers of one type");
  std::vector<Pixels> sources;
  size_t size = 0;
  for (py::handle image : images) {
    const Pixels& source = sources.emplace_back(pixels_of(exactly<Strided>(image)));
    require(tables.size() == 256 * py::ssize_t(source.channels), "expand: expected 256 numbers for each channel");
    size += source.size();
  }
  require(size_t(out.size()) == size, "expand: the output has another size than the images");
  require(!formulas || (item == 4 && formulas->size() * 64 == tables.size()),
          "expand: expected four numbers for each channel");
  const auto* guess = formulas ? reinterpret_cast<const Formula*>(formulas->data()) : nullptr;
  auto* to = static_cast<uint8_t*>(out.mutable_data());
  const Unlocked unlocked;
  for (const Pixels& source : sources) {
    if (guess &&
        !expand_by(guess, source, static_cast<const float*>(tables.data()), planes, reinterpret_cast<float*>(to)))
      guess = nullptr;
    if (!guess) expand(source, tables.data(), item, planes, to);
    to += source.size() * item;
  }
  return guess;
}

}  // namespace

PYBIND11_MODULE(_image, m) {
  define_for<uint8_t>(m);
  define_for<float>(m);

  m.def("set_simd", [](unsigned level) {
    return int(std::exchange(simd, Simd(std::min(level, unsigned(widest_simd())))));
  });

  m.def(
      "jpeg_size",
      [](Bytes data) -> std::optional<std::pair<int, int>> {
        auto decoder = open_baseline(data.data(), data.size());
        if (!decoder && !(decoder = open_with_libjpeg(data.data(), data.size(), true))) return std::nullopt;
        return std::pair(decoder->height, decoder->width);
      },
      exact("data"));

  m.def("is_plain_jpeg", [](Bytes data) { return is_plain_jpeg(data.data(), data.size()); }, exact("data"));

  m.def("taps", taps_of, py::arg("size"), py::arg("to_size"), py::arg("interpolation"), py::arg("shrinking"));

  m.def("edit", edit, py::arg("jobs"), exact("index") = py::none(), py::arg("timed") = false);

  m.def("edited", edited, py::arg("image"), py::arg("code"));

  m.def(
      "to_grey",
      [](Bytes image, Bytes out) {
        require(extent_of(image).channels == 3 && 3 * out.size() == image.size(), "to_grey: expected RGB, and its size");
        uint8_t* to = out.mutable_data();
        const Unlocked unlocked;
        to_grey(image.data(), out.size(), to);
      },
      exact("image"), exact("out"));

  m.def(
      "reorder",
      [](Bytes image, std::vector<int> order, Bytes out) {
        const Extent from = extent_of(image);
        require(from.channels <= 4 && order.size() - 1 < 4 && size_t(out.size()) == from.pixels() * order.size() &&
                    *std::max_element(order.begin(), order.end()) < from.channels,
                "reorder: expected up to four of the image's channels, and an output of that size");
        uint8_t* to = out.mutable_data();
        const Unlocked unlocked;
        reorder(image.data(), from, order, to);
      },
      exact("image"), py::arg("order"), exact("out"));

  m.def(
      "rescale",
      [](Bytes image, float factor, float shift, Array<float> out) {
        require(out.size() == image.size(), "rescale: the sizes differ");
        float* to = out.mutable_data();
        const Unlocked unlocked;
        rescale(image.data(), out.size(), factor, shift, to);
      },
      exact("image"), py::arg("factor"), py::arg("shift"), exact("out"));

  m.def(
      "to_planes",
      [](py::array image, py::array out) {
        const Extent extent = extent_of(image);
        const int item = image.itemsize();
        require(is_plain(image) && is_plain(out) && out.nbytes() == image.nbytes() && (item == 1 || item == 4),
                "to_planes: expected contiguous arrays of one size, with numbers of 1 or 4 bytes");
        auto* to = static_cast<uint8_t*>(out.mutable_data());
        const Unlocked unlocked;
        to_planes(static_cast<const uint8_t*>(image.data()), extent.pixels(), extent.channels, item, to);
      },
      exact("image"), exact("out"));

  m.def(
      "normalize",
      [](Strided image, Array<float> mean, Array<float> std, bool planes, Array<float> out) {
        const Pixels source = pixels_of(image);
        require(mean.size() == source.channels && std.size() == source.channels && out.size() == image.size(),
                "normalize: the sizes do not match");
        float* to = out.mutable_data();
        const Unlocked unlocked;
        normalize(source, mean.data(), std.data(), planes, to);
      },
      exact("image"), exact("mean"), exact("std"), py::arg("planes"), exact("out"));

  m.def("expand", expand_all, exact("images"), exact("tables"), exact("formulas"), py::arg("planes"), exact("out"));
}
