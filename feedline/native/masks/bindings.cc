#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "masks.h"

namespace py = pybind11;

PYBIND11_MODULE(_masks, m) {
  m.attr("FINE") = feedline::kFine;

  m.def(
      "fill_polygon",
      [](py::array_t<int32_t, py::array::c_style> corners, py::array_t<uint8_t, py::array::c_style> mask) {
        if (mask.ndim() != 2) throw py::value_error("fill_polygon: the mask must have two axes");
        const int32_t* in = corners.data();
        uint8_t* out = mask.mutable_data();
        const py::ssize_t count = corners.size() / 2, height = mask.shape(0), width = mask.shape(1);
        py::gil_scoped_release unlocked;
        feedline::fill_polygon(in, count, out, height, width);
      },
      py::arg("corners").noconvert(), py::arg("mask").noconvert());

  m.def(
      "unpack_runs",
      [](std::string_view text) {
        std::vector<int64_t> runs;
        if (!feedline::unpack_runs(text, runs)) throw py::value_error("its compressed counts are malformed");
        return runs;
      },
      py::arg("text"));
}
