#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "audio.h"

namespace py = pybind11;

namespace {

using Floats = py::array_t<float, py::array::c_style>;
using Doubles = py::array_t<double, py::array::c_style>;

void require(bool holds, const char* message) {
  if (!holds) throw py::value_error(message);
}

}  // namespace

PYBIND11_MODULE(_audio, m) {
  m.attr("LANES") = feedline::kLanes;
  m.def("has_fast_transform", &feedline::has_fast_transform, py::arg("size"));

  m.def(
      "decode_flac",
      [](std::string_view data, Floats out) {
        require(out.ndim() == 2, "decode_flac: out must have the axes (channel, time)");
        const int64_t channels = out.shape(0), length = out.shape(1);
        float* result = out.mutable_data();
        py::gil_scoped_release unlocked;
        const auto* bytes = reinterpret_cast<const uint8_t*>(data.data());
        return channels <= feedline::kLanes && feedline::decode_flac(bytes, data.size(), channels, length, result);
      },
      py::arg("data"), py::arg("out").noconvert());

  m.def(
      "power_spectra",
      [](Floats signal, int64_t hop, Floats window, Floats out) {
        const int64_t size = window.size();
        require(feedline::has_fast_transform(size) && hop > 0 && signal.size() >= size, "power_spectra: bad sizes");
        const int64_t frames = (signal.size() - size) / hop + 1;
        require(out.size() == (size / 2 + 1) * frames, "power_spectra: out has the wrong size");
        float* result = out.mutable_data();
        py::gil_scoped_release unlocked;
        feedline::power_spectra(signal.data(), frames, hop, window.data(), size, result);
      },
      py::arg("signal").noconvert(), py::arg("hop"), py::arg("window").noconvert(), py::arg("out").noconvert());

  m.def(
      "weighted_sums",
      [](Floats weights, Floats values, Floats out) {
        const int64_t rows = weights.shape(0), inner = weights.shape(1), columns = values.shape(1);
        require(values.shape(0) == inner && values.ndim() == 2 && weights.ndim() == 2 && out.size() == rows * columns,
                "weighted_sums: the shapes do not fit");
        float* result = out.mutable_data();
        py::gil_scoped_release unlocked;
        feedline::weighted_sums(weights.data(), rows, inner, values.data(), columns, result);
      },
      py::arg("weights").noconvert(), py::arg("values").noconvert(), py::arg("out").noconvert());

  m.def(
      "resample",
      [](Floats table, int32_t down, int32_t reach, Floats signal, int64_t offset, int64_t first, Floats out) {
        const feedline::Polyphase filter{table.data(), table.shape(0), down, table.shape(1), reach};
        require(table.ndim() == 2 && table.size() && filter.taps % feedline::kLanes == 0, "resample: bad table");
        const int64_t length = signal.size(), count = out.size(), far = int64_t{1} << 62;
        require(down > 0 && first >= 0 && first < far / down - count && offset >= 0 && offset < far,
                "resample: bad position");
        float* result = out.mutable_data();
        py::gil_scoped_release unlocked;
        feedline::resample(filter, signal.data(), length, offset, first, count, result);
      },
      py::arg("table").noconvert(), py::arg("down"), py::arg("reach"), py::arg("signal").noconvert(), py::arg("offset"),
      py::arg("first"), py::arg("out").noconvert());

  m.def(
      "recursive_filter",
      [](Doubles a, Doubles b, Doubles signal, Doubles out) {
        const int64_t size = a.size(), length = signal.size();
        require(size > 0 && b.size() == size && out.size() == length, "recursive_filter: the sizes differ");
        double* result = out.mutable_data();
        py::gil_scoped_release unlocked;
        feedline::recursive_filter(a.data(), b.data(), size, signal.data(), length, result);
      },
      py::arg("a").noconvert(), py::arg("b").noconvert(), py::arg("signal").noconvert(), py::arg("out").noconvert());

  m.def(
      "delay_line",
      [](Doubles signal, Doubles delays, double feedback, bool lag, bool quadratic, Doubles out) {
        const int64_t length = signal.size();
        require(delays.size() == length && out.size() == length, "delay_line: the sizes differ");
        double* result = out.mutable_data();
        py::gil_scoped_release unlocked;
        feedline::delay_line(signal.data(), delays.data(), length, feedback, lag, quadratic, result);
      },
      py::arg("signal").noconvert(), py::arg("delays").noconvert(), py::arg("feedback"), py::arg("lag"),
      py::arg("quadratic"), py::arg("out").noconvert());
}
