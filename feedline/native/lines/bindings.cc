#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <charconv>
#include <map>

#include "items.h"
#include "lines.h"
#include "objects.h"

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

// Empty for text that is not UTF-8, and for an integer beyond 64 bits.
py::object as_python(std::string_view text, FlatObjects::Kind kind) {
  if (kind == FlatObjects::kBool) return py::bool_(text == "true");
  if (kind == FlatObjects::kInt) {
    int64_t number = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) return {};
    return py::int_(number);
  }
  if (kind == FlatObjects::kFloat)  // to Python, "-0" is the integer 0
    return py::float_(text == "-0" ? 0.0 : PyOS_string_to_double(std::string(text).c_str(), nullptr, nullptr));
  PyObject* const decoded = PyUnicode_DecodeUTF8(text.data(), text.size(), nullptr);
  if (!decoded) PyErr_Clear();
  return py::reinterpret_steal<py::object>(decoded);
}

// `rows` is a tuple, so that its items outlive the call.
py::object flat_values(const py::tuple& rows, const std::vector<std::pair<py::bytes, std::string>>& kinds,
                       bool has_others) {
  static const std::map<std::string, FlatObjects::Kind> kKinds = {
      {"bool", FlatObjects::kBool}, {"int", FlatObjects::kInt}, {"float", FlatObjects::kFloat},
      {"str", FlatObjects::kString}};
  std::vector<FlatObjects::Key> keys;
  for (const auto& [name, kind] : kinds) keys.push_back({name, kKinds.at(kind)});
  std::vector<std::string_view> views;
  for (py::handle row : rows) views.push_back(row.cast<py::bytes>());
  FlatObjects objects(keys, has_others);
  bool parsed;
  {
    py::gil_scoped_release unlocked;
    parsed = objects.parse(views);
  }
  if (!parsed || !as_python(objects.other_strings(), FlatObjects::kString)) return py::none();
  py::list columns;
  for (size_t key = 0; key < keys.size(); ++key) {
    py::list column;
    for (size_t at = key; at < objects.values().size(); at += keys.size()) {
      const py::object value = as_python(objects.values()[at], keys[key].kind);
      if (!value) return py::none();
      column.append(value);
    }
    columns.append(column);
  }
  return std::move(columns);
}

}  // namespace

PYBIND11_MODULE(_lines, m) {
  scanner_class<RowScanner>(m, "RowScanner")
      .def(py::init(&row_scanner), py::arg("separator"), py::arg("skip_blank"), py::arg("quoting") = "double")
      .def_property_readonly("open_quote", &RowScanner::open_quote)
      .def_property_readonly("has_quotes", &RowScanner::has_quotes)
      .def_property_readonly("hollow_rows", &RowScanner::hollow_rows);
  scanner_class<ItemScanner>(m, "ItemScanner").def(py::init<>()).def_property_readonly("closed", &ItemScanner::closed);
  m.def("flat_values", flat_values, py::arg("rows"), py::arg("kinds"), py::arg("has_others"));
}
