#include <pybind11/pybind11.h>

#include <stdexcept>

#include "inflate.h"

namespace py = pybind11;
using feedline::Inflater;

namespace {

py::bytes unpack(Inflater& inflater, py::ssize_t size) {
  PyObject* made = py::bytes(nullptr, size).release().ptr();
  try {
    auto* const out = reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(made));
    py::gil_scoped_release unlocked;
    size = inflater.read(out, size);
  } catch (const std::runtime_error& damage) {
    Py_DECREF(made);
    PyErr_SetString(PyExc_OSError, damage.what());
    throw py::error_already_set();
  }
  if (_PyBytes_Resize(&made, size)) throw py::error_already_set();
  return py::reinterpret_steal<py::bytes>(made);
}

}  // namespace

PYBIND11_MODULE(_inflate, m) {
  m.attr("MARGIN") = Inflater::kMargin;
  py::class_<Inflater>(m, "Inflater")
      .def(py::init<>())
      .def("feed", &Inflater::feed, py::arg("piece"))
      .def("read", unpack, py::arg("size"))
      .def_property_readonly("unread", &Inflater::unread);
}
