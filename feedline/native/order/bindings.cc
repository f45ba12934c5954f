#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "order.h"

namespace py = pybind11;
using I64 = py::array_t<int64_t, py::array::c_style>;
using U64 = py::array_t<uint64_t, py::array::c_style>;

namespace {

// Every random draw calls this, and pybind11's dispatch would take several times as long as the call.
PyObject* derive(PyObject*, PyObject* const* numbers, Py_ssize_t count) {
  if (!count) return PyErr_Format(PyExc_TypeError, "derive: expected a key");
  uint64_t key = 0;
  for (Py_ssize_t i = 0; i < count; ++i) {
    const uint64_t value = PyLong_AsUnsignedLongLongMask(numbers[i]);
    if (value == uint64_t(-1) && PyErr_Occurred()) return nullptr;
    key = i ? feedline::mix(key, value) : value;
  }
  return PyLong_FromUnsignedLongLong(key);
}

PyMethodDef plain_functions[] = {
    {"derive", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(derive)), METH_FASTCALL, nullptr}, {}};

}  // namespace

PYBIND11_MODULE(_order, m) {
  if (PyModule_AddFunctions(m.ptr(), plain_functions)) throw py::error_already_set();

  m.def(
      "permute",
      [](I64 positions, int64_t total, int64_t window, uint64_t key, bool inverse) {
        const size_t count = positions.size();
        const int64_t* in = positions.data();
        if (window < 1) throw py::value_error("permute: the window must be positive");
        for (size_t i = 0; i < count; ++i)
          if (in[i] < 0 || in[i] >= total) throw py::index_error("permute: a position is out of range");
        I64 result(count);
        int64_t* out = result.mutable_data();
        if (count < 4096) {  // taking the GIL back can cost more than a short run
          feedline::permute(in, out, count, total, window, key, inverse);
        } else {
          py::gil_scoped_release unlocked;
          feedline::permute(in, out, count, total, window, key, inverse);
        }
        return result;
      },
      py::arg("positions"), py::arg("total"), py::arg("window"), py::arg("key"), py::arg("inverse") = false);

  m.def(
      "tags",
      [](uint64_t key, I64 slots, I64 records, uint64_t source) {
        const py::ssize_t count = slots.size();
        if (records.size() != count) throw py::value_error("tags: slots and records differ in size");
        U64 result({count, py::ssize_t{3}});
        uint64_t* out = result.mutable_data();
        const int64_t *slot = slots.data(), *record = records.data();
        for (py::ssize_t i = 0; i < count; ++i, out += 3) {
          out[0] = feedline::mix(feedline::mix(key, slot[i]), record[i]);
          out[1] = record[i];
          out[2] = source;
        }
        return result;
      },
      py::arg("key"), py::arg("slots"), py::arg("records"), py::arg("source"));
}
