#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cache.h"

namespace py = pybind11;
using feedline::WordCache;
using Ids = std::vector<int32_t>;

PYBIND11_MODULE(_words, m) {
  py::class_<WordCache>(m, "WordCache")
      .def(py::init<std::string_view, size_t>(), py::arg("alone"), py::arg("most_words"))
      .def(
          "read",
          [](WordCache& cache, const py::tuple& texts) {  // a tuple, so that its strings outlive the call
            std::vector<std::string_view> views;
            for (py::handle text : texts) {
              Py_ssize_t size = 0;
              const char* letters = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
              if (!letters) throw py::error_already_set();
              views.emplace_back(letters, size);
            }
            py::gil_scoped_release unlocked;
            return cache.read(views);
          },
          py::arg("texts"))
      .def(
          "learn", [](WordCache& cache, const Ids& ids, int32_t end) { cache.learn(ids.data(), ids.size(), end); },
          py::arg("ids"), py::arg("separator"))
      .def(
          "write",
          [](const WordCache& cache, const Ids& before, const Ids& after, size_t room) {
            Ids ids;
            std::vector<int64_t> lengths;
            {
              py::gil_scoped_release unlocked;
              cache.write(before, after, room, ids, lengths);
            }
            return py::make_tuple(py::array_t<int32_t>(ids.size(), ids.data()),
                                  py::array_t<int64_t>(lengths.size(), lengths.data()));
          },
          py::arg("before"), py::arg("after"), py::arg("room"));
}
