#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <ctime>
#include <optional>

#include "jpeg.h"
#include "resize.h"

namespace py = pybind11;
using namespace feedline;
using Bytes = py::array_t<uint8_t, py::array::c_style>;
using Floats = py::array_t<float, py::array::c_style>;
using Strided = py::array_t<uint8_t, 0>;
using Size = std::array<int, 2>;

namespace {

constexpr py::ssize_t kLongest = 1 << 24;

void require(bool condition, const char* message) {
  if (!condition) throw py::value_error(message);
}

void require_image(const py::array& array) {
  require(array.ndim() == 3 && array.size() > 0, "expected an image of shape (height, width, channels)");
  require(array.shape(0) <= kLongest && array.shape(1) <= kLongest && array.shape(2) <= 64, "the image is too large");
}

// Rows may be apart, as in a crop, but each must be contiguous.
Pixels pixels_of(const Strided& array) {
  require_image(array);
  const int height = array.shape(0), width = array.shape(1), channels = array.shape(2);
  const ptrdiff_t row = ptrdiff_t(width) * channels, stride = height == 1 ? row : array.strides(0);
  require((channels == 1 || array.strides(2) == 1) && (width == 1 || array.strides(1) == channels) && stride >= row,
          "the image's rows must be contiguous");
  return {array.data(), height, width, channels, stride, array.data() + (height - 1) * stride + row};
}

Box window_of(const Bytes& out, Size size, Size corner) {
  require_image(out);
  require(size[0] <= kLongest && size[1] <= kLongest && corner[0] >= 0 && corner[1] >= 0 &&
              corner[0] + out.shape(0) <= size[0] && corner[1] + out.shape(1) <= size[1],
          "the window lies outside the resized image");
  return {corner[0], corner[1], int(out.shape(0)), int(out.shape(1))};
}

double thread_seconds() {
  timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

}  // namespace

PYBIND11_MODULE(_image, m) {
  m.def("set_avx2", [](bool on) { return use_avx2 = on && cpu_has_avx2(); });

  m.def(
      "jpeg_size",
      [](Bytes data) -> std::optional<std::pair<int, int>> {
        int height, width;
        if (!jpeg_size(data.data(), data.size(), height, width)) return std::nullopt;
        return std::pair(height, width);
      },
      py::arg("data").noconvert());

  m.def(
      "decode",
      [](Bytes data, Bytes out) {
        require_image(out);
        require(out.shape(2) == 3, "decode: out needs three channels");
        const int height = out.shape(0), width = out.shape(1);
        uint8_t* to = out.mutable_data();
        const auto decoder = open_jpeg(data.data(), data.size());
        py::gil_scoped_release unlocked;
        return decoder && decode_jpeg(*decoder, height, width, to);
      },
      py::arg("data").noconvert(), py::arg("out").noconvert());

  m.def(
      "decode_resize",
      [](Bytes data, std::array<int, 4> crop, Size size, Size corner, bool mirror, bool antialias, Bytes out,
         bool timed) -> std::optional<double> {
        const Box window = window_of(out, size, corner);
        require(out.shape(2) == 3, "decode_resize: out needs three channels");
        for (int i = 0; i < 4; ++i) require(crop[i] >= i / 2 && crop[i] < 1 << 16, "decode_resize: bad crop");
        uint8_t* to = out.mutable_data();
        const auto decoder = open_jpeg(data.data(), data.size());
        if (!decoder) return std::nullopt;
        py::gil_scoped_release unlocked;
        const Resizer resizer(crop[2], crop[3], size[0], size[1], window, mirror, antialias);
        Box box = resizer.needs();
        box.top += crop[0], box.left += crop[1];
        Pixels pixels;
        if (!decode_jpeg(*decoder, box, pixels)) return std::nullopt;
        const double decoded = timed ? thread_seconds() : 0;
        resizer.run(pixels, to);
        return timed ? thread_seconds() - decoded : 0;
      },
      py::arg("data").noconvert(), py::arg("crop"), py::arg("size"), py::arg("corner"), py::arg("mirror"),
      py::arg("antialias"), py::arg("out").noconvert(), py::arg("timed") = false);

  m.def(
      "resize",
      [](Strided image, Size size, Size corner, bool mirror, bool antialias, Bytes out) {
        Pixels source = pixels_of(image);
        const Box window = window_of(out, size, corner);
        require(out.shape(2) == source.channels, "resize: image and out differ in channels");
        uint8_t* to = out.mutable_data();
        py::gil_scoped_release unlocked;
        const Resizer resizer(source.height, source.width, size[0], size[1], window, mirror, antialias);
        const Box box = resizer.needs();
        source.data = source.row(box.top) + ptrdiff_t(box.left) * source.channels;
        source.height = box.height, source.width = box.width;
        resizer.run(source, to);
      },
      py::arg("image").noconvert(), py::arg("size"), py::arg("corner"), py::arg("mirror"), py::arg("antialias"),
      py::arg("out").noconvert());

  m.def(
      "flip",
      [](Strided image, Bytes out) {
        const Pixels source = pixels_of(image);
        require(out.size() == image.size(), "flip: image and out differ in size");
        uint8_t* to = out.mutable_data();
        py::gil_scoped_release unlocked;
        flip(source, to);
      },
      py::arg("image").noconvert(), py::arg("out").noconvert());

  m.def(
      "to_planes",
      [](py::array image, py::array out) {
        require_image(image);
        const int item = image.itemsize(), channels = image.shape(2);
        require((image.flags() & out.flags() & py::array::c_style) && out.nbytes() == image.nbytes() &&
                    (item == 1 || item == 4) && out.dtype().equal(image.dtype()) && !image.dtype().has_fields() &&
                    image.dtype().kind() != 'O',
                "to_planes: expected contiguous arrays of one size and one type of 1 or 4 bytes");
        const size_t pixels = image.size() / channels;
        auto* to = static_cast<uint8_t*>(out.mutable_data());
        py::gil_scoped_release unlocked;
        to_planes(static_cast<const uint8_t*>(image.data()), pixels, channels, item, to);
      },
      py::arg("image").noconvert(), py::arg("out").noconvert());

  m.def(
      "normalize",
      [](Strided image, Floats mean, Floats std, bool planes, Floats out) {
        const Pixels source = pixels_of(image);
        require(mean.size() == source.channels && std.size() == source.channels && out.size() == image.size(),
                "normalize: the sizes do not match");
        float* to = out.mutable_data();
        py::gil_scoped_release unlocked;
        normalize(source, mean.data(), std.data(), planes, to);
      },
      py::arg("image").noconvert(), py::arg("mean").noconvert(), py::arg("std").noconvert(), py::arg("planes"),
      py::arg("out").noconvert());
}
