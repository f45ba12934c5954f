#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <numeric>

#include "cache.h"

namespace py = pybind11;
using feedline::WordCache;
using Ids = std::vector<int32_t>;
using IdArray = py::array_t<int32_t, py::array::c_style | py::array::forcecast>;

PYBIND11_MODULE(_words, m) {
  py::class_<WordCache>(m, "WordCache")
      .def(py::init<std::string_view, std::string_view, size_t>(), py::arg("kinds"), py::arg("cuts"),
           py::arg("most_words"))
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
          "learn", [](WordCache& cache, const IdArray& ids, int32_t end) { cache.learn(ids.data(), ids.size(), end); },
          py::arg("ids"), py::arg("separator"))
      .def(
          "write",
          [](const WordCache& cache, const Ids& before, const Ids& after, size_t room) {
            const std::vector<int64_t> lengths = cache.lengths(before.size() + after.size(), room);
            const int64_t total = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
            IdArray ids(total + WordCache::kSpare);
            cache.write(before, after, room, ids.mutable_data());
            return py::make_tuple(ids[py::slice(0, total, 1)], py::array_t<int64_t>(lengths.size(), lengths.data()));
          },
          py::arg("before"), py::arg("after"), py::arg("room"));
}
