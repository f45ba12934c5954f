#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "items.h"
#include "lines.h"

namespace py = pybind11;
using namespace feedline;

namespace {

py::array_t<int64_t> table(const std::vector<Row>& rows) {
  return py::array_t<int64_t>({py::ssize_t(rows.size()), py::ssize_t{3}}, reinterpret_cast<const int64_t*>(rows.data()));
}

template <class Scanner, typename Unit>
py::array_t<int64_t> feed(Scanner& scanner, py::array_t<Unit, py::array::c_style> units) {
  std::vector<Row> rows;
  const Unit* data = units.data();
  const size_t count = units.size();
  {
    py::gil_scoped_release unlocked;
    scanner.feed(data, count, rows);
  }
  return table(rows);
}

template <class Scanner>
py::class_<Scanner> scanner_class(py::module_& m, const char* name) {
  return py::class_<Scanner>(m, name)
      .def("feed", feed<Scanner, uint8_t>, py::arg("units").noconvert())
      .def("feed", feed<Scanner, uint16_t>, py::arg("units").noconvert())
      .def("feed", feed<Scanner, uint32_t>, py::arg("units").noconvert())
      .def("finish",
           [](Scanner& scanner) {
             std::vector<Row> rows;
             scanner.finish(rows);
             return table(rows);
           })
      .def_property_readonly("row_start", &Scanner::row_start)
      .def_property_readonly("row_line", &Scanner::row_line)
      .def_property_readonly("stray_text", &Scanner::stray_text);
}

RowScanner row_scanner(int64_t separator, bool skip_blank, const std::string& quoting) {
  const auto otherwise = quoting == "backslash" ? RowScanner::kBackslash : RowScanner::kDouble;
  return RowScanner(separator, skip_blank, quoting == "none" ? RowScanner::kNone : otherwise);
}

}  // namespace

PYBIND11_MODULE(_lines, m) {
  scanner_class<RowScanner>(m, "RowScanner")
      .def(py::init(&row_scanner), py::arg("separator"), py::arg("skip_blank"), py::arg("quoting") = "double")
      .def_property_readonly("open_quote", &RowScanner::open_quote)
      .def_property_readonly("has_quotes", &RowScanner::has_quotes)
      .def_property_readonly("hollow_rows", &RowScanner::hollow_rows);
  scanner_class<ItemScanner>(m, "ItemScanner").def(py::init<>()).def_property_readonly("closed", &ItemScanner::closed);
}
