#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "gaussprop/array.hpp"
#include "gaussprop/memory.hpp"
#include "gil.hpp"

namespace gaussprop::python {

namespace py = pybind11;

/// An array-like argument as contiguous doubles, copied only if it is not that already. Make and
/// destroy it while holding the GIL; the view may be read without.
class Argument : public ArrayView {
 public:
  /// Raises an error that names `name` unless `value` holds real numbers.
  Argument(py::handle value, const char* name);

  /// As the constructor, but None gives a view that is not `given`.
  static Argument optional(py::handle value, const char* name);

 private:
  Argument() = default;
  py::object owner_;
};

/// A new, uninitialised NumPy array for the core to fill.
struct Result {
  explicit Result(const Shape& batch, std::initializer_list<Index> item = {});
  py::object array;
  double* data;
};

/// Hands the values to NumPy without a copy.
py::array to_numpy(Array&& array);

/// The shape of an array that a host is tracing, and so has no values yet.
using Lengths = std::vector<Index>;

/// A view for the calls that check shapes and read no values.
ArrayView shape_only(const Lengths& lengths);

py::tuple to_tuple(const Shape& shape);

/// Gives a class with py::dynamic_attr a property that each object computes once.
template <class Getter>
void cache_property(py::handle type, const char* name, Getter getter) {
  type.attr(name) =
      py::module_::import("functools").attr("cached_property")(py::cpp_function(getter));
  type.attr(name).attr("__set_name__")(type, name);
}

/// A read-only NumPy view that keeps `owner` alive, or None if `view` is not given.
py::object read_only(const ArrayView& view, py::handle owner);

}  // namespace gaussprop::python
