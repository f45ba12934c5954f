#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <cmath>

#include "augment.h"

namespace py = pybind11;
using namespace feedline::augment;
using Unlocked = py::gil_scoped_release;

namespace {

template <typename T>
using Array = py::array_t<T, py::array::c_style>;
using Bytes = Array<uint8_t>;

py::arg exact(const char* name) { return py::arg(name).noconvert(); }

void check(bool holds, const char* complaint) {
  if (!holds) throw py::value_error(complaint);
}

Extent extent_of(const py::array& image) {
  check(image.ndim() == 3 && image.size() > 0 && *std::max_element(image.shape(), image.shape() + 3) <= 1 << 28,
        "expected an image of shape (height, width, channels)");
  return {int(image.shape(0)), int(image.shape(1)), int(image.shape(2))};
}

size_t rgb_pixels(const Bytes& image, const Bytes& out, int out_channels) {
  check(extent_of(image).channels == 3 && out.size() == image.size() / 3 * out_channels,
        "expected an RGB image, and an output of its size");
  return image.size() / 3;
}

size_t tabled_pixels(const Bytes& image, const py::array& tables) {
  const int channels = extent_of(image).channels;
  check(channels <= 64 && tables.size() == 256 * channels, "expected 256 entries for each of up to 64 channels");
  return image.size() / channels;
}

Filter filter_of(const Array<int32_t>& source, const Array<float>& weights, int size, int to_size) {
  check(source.ndim() == 2 && source.shape(0) == to_size && source.shape(1) <= 1 << 28 &&
            weights.size() == source.size(),
        "expected positions and weights for each output");
  check(std::all_of(source.data(), source.data() + source.size(), [size](int at) { return at >= 0 && at < size; }),
        "a filter reaches outside the image");
  return {source.data(), weights.data(), int(source.shape(1))};
}

template <typename T>
void define_for(py::module_& m) {
  m.def(
      "combine",
      [](Array<T> a, float weight_a, Array<T> b, float weight_b, float offset, Array<T> out) {
        check(a.size() == out.size() && b.size() == out.size(), "combine: the sizes differ");
        T* to = out.mutable_data();
        Unlocked unlocked;
        combine(a.data(), weight_a, b.data(), weight_b, offset, out.size(), to);
      },
      exact("a"), py::arg("weight_a"), exact("b"), py::arg("weight_b"), py::arg("offset"), exact("out"));

  m.def(
      "warp",
      [](Array<T> image, Array<double> matrix, int taps, Array<T> fill, Array<T> out) {
        const Extent from = extent_of(image), size = extent_of(out);
        check(matrix.size() == 9 && (taps == 1 || taps == 2 || taps == 4), "warp: bad matrix or taps");
        check(size.channels == from.channels && fill.size() == from.channels, "warp: the channels differ");
        T* to = out.mutable_data();
        Unlocked unlocked;
        warp(image.data(), from, matrix.data(), taps, fill.data(), size, to);
      },
      exact("image"), exact("matrix"), py::arg("taps"), exact("fill"), exact("out"));

  m.def(
      "resample",
      [](Array<T> image, Array<int32_t> rows, Array<float> row_weights, Array<int32_t> columns,
         Array<float> column_weights, Array<T> out) {
        const Extent from = extent_of(image), size = extent_of(out);
        check(size.channels == from.channels, "resample: the channels differ");
        const Filter down = filter_of(rows, row_weights, from.height, size.height);
        const Filter across = filter_of(columns, column_weights, from.width, size.width);
        T* to = out.mutable_data();
        Unlocked unlocked;
        resample(image.data(), from, down, across, size, to);
      },
      exact("image"), exact("rows"), exact("row_weights"), exact("columns"), exact("column_weights"), exact("out"));
}

}  // namespace

PYBIND11_MODULE(_augment, m) {
  define_for<uint8_t>(m);
  define_for<float>(m);

  m.def(
      "look_up",
      [](Bytes image, Bytes tables, Bytes out) {
        const size_t pixels = tabled_pixels(image, tables);
        check(out.size() == image.size(), "look_up: the sizes differ");
        uint8_t* to = out.mutable_data();
        Unlocked unlocked;
        look_up(image.data(), pixels, image.shape(2), tables.data(), to);
      },
      exact("image"), exact("tables"), exact("out"));

  m.def(
      "histogram",
      [](Bytes image, Array<int64_t> counts) {
        const size_t pixels = tabled_pixels(image, counts);
        int64_t* to = counts.mutable_data();
        Unlocked unlocked;
        histogram(image.data(), pixels, image.shape(2), to);
      },
      exact("image"), exact("counts"));

  m.def(
      "to_grey",
      [](Bytes image, Bytes out) {
        const size_t pixels = rgb_pixels(image, out, 1);
        uint8_t* to = out.mutable_data();
        Unlocked unlocked;
        return to_grey(image.data(), pixels, to);
      },
      exact("image"), exact("out"));

  m.def(
      "saturate",
      [](Bytes image, float factor, Bytes out) {
        const size_t pixels = rgb_pixels(image, out, 3);
        uint8_t* to = out.mutable_data();
        Unlocked unlocked;
        saturate(image.data(), pixels, factor, to);
      },
      exact("image"), py::arg("factor"), exact("out"));

  m.def(
      "turn_hue",
      [](Bytes image, double turn, Bytes out) {
        const size_t pixels = rgb_pixels(image, out, 3);
        check(std::abs(turn) <= 1, "turn_hue: expected at most a full turn");
        uint8_t* to = out.mutable_data();
        Unlocked unlocked;
        turn_hue(image.data(), pixels, uint16_t(std::lround(turn * 65536)), to);
      },
      exact("image"), py::arg("turn"), exact("out"));

  m.def(
      "sharpen",
      [](Bytes image, float factor, Bytes out) {
        const Extent extent = extent_of(image);
        check(out.size() == image.size(), "sharpen: the sizes differ");
        uint8_t* to = out.mutable_data();
        Unlocked unlocked;
        sharpen(image.data(), extent, factor, to);
      },
      exact("image"), py::arg("factor"), exact("out"));
}
