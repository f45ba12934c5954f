#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "lines.h"

namespace py = pybind11;
using feedline::RowScanner;

namespace {

py::array_t<int64_t> table(const std::vector<RowScanner::Row>& rows) {
  return py::array_t<int64_t>({py::ssize_t(rows.size()), py::ssize_t{3}}, reinterpret_cast<const int64_t*>(rows.data()));
}

template <typename Unit>
py::array_t<int64_t> feed(RowScanner& scanner, py::array_t<Unit, py::array::c_style> units) {
  std::vector<RowScanner::Row> rows;
  const Unit* data = units.data();
  const size_t count = units.size();
  {
    py::gil_scoped_release unlocked;
    scanner.feed(data, count, rows);
  }
  return table(rows);
}

}  // namespace

PYBIND11_MODULE(_lines, m) {
  py::class_<RowScanner>(m, "RowScanner")
      .def(py::init<int64_t, bool>(), py::arg("separator"), py::arg("skip_blank"))
      .def("feed", feed<uint8_t>, py::arg("units").noconvert())
      .def("feed", feed<uint16_t>, py::arg("units").noconvert())
      .def("feed", feed<uint32_t>, py::arg("units").noconvert())
      .def("finish",
           [](RowScanner& scanner) {
             std::vector<RowScanner::Row> rows;
             scanner.finish(rows);
             return table(rows);
           })
      .def_property_readonly("open_quote", &RowScanner::open_quote)
      .def_property_readonly("hollow_rows", &RowScanner::hollow_rows);
}
