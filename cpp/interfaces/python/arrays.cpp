#include "arrays.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "gaussprop/status.hpp"

namespace gaussprop::python {
namespace {

using Doubles = py::array_t<double, py::array::c_style>;

/// NumPy's own, which lasts as long as the process.
py::handle float64() {
  static const py::handle type = py::dtype::of<double>().release();
  return type;
}

/// Subclasses, such as masked arrays, may mean something other than their buffer.
bool is_plain_doubles(py::handle value) {
  using Api = py::detail::npy_api;
  return Py_TYPE(value.ptr()) == Api::get().PyArray_Type_ &&
         (py::detail::array_proxy(value.ptr())->descr == float64().ptr() ||
          Doubles::check_(value)) &&
         py::detail::check_flags(value.ptr(),
                                 Api::NPY_ARRAY_ALIGNED_ | Api::NPY_ARRAY_C_CONTIGUOUS_);
}

py::object convert(py::handle value, const char* name) {
  PYBIND11_CONSTINIT static py::gil_safe_call_once_and_store<py::object> real_array;
  const auto find = [] { return py::module_::import("gaussprop._arrays").attr("real_array"); };
  return real_array.call_once_and_store_result(find).get_stored()(value, name);
}

}  // namespace

Argument::Argument(py::handle value, const char* name)
    : owner_(is_plain_doubles(value) ? py::reinterpret_borrow<py::object>(value)
                                     : convert(value, name)) {
  const auto array = py::reinterpret_borrow<py::array>(owner_);
  if (array.ndim() > Shape::kMaxRank) {
    Status::invalid("%s may have at most %d axes, got %td", name, Shape::kMaxRank, array.ndim())
        .raise();
  }
  data = static_cast<const double*>(array.data());
  for (int axis = 0; axis < array.ndim(); ++axis) shape.append(array.shape()[axis]);
}

Argument Argument::optional(py::handle value, const char* name) {
  return value.is_none() ? Argument() : Argument(value, name);
}

// pybind11's constructors build vectors of lengths and strides, which would show in a small call.
Result::Result(const Shape& batch, std::initializer_list<Index> item) {
  Index lengths[2 * Shape::kMaxRank];
  const Index* end =
      std::copy(item.begin(), item.end(), std::copy(batch.begin(), batch.end(), lengths));
  const auto& api = py::detail::npy_api::get();
  array = py::reinterpret_steal<py::object>(api.PyArray_NewFromDescr_(
      api.PyArray_Type_, float64().inc_ref().ptr(), static_cast<int>(end - lengths), lengths,
      nullptr, nullptr, 0, nullptr));
  if (!array) throw py::error_already_set();
  data = reinterpret_cast<double*>(py::detail::array_proxy(array.ptr())->data);
}

py::array to_numpy(Array&& array) {
  auto kept = std::make_unique<Array>(std::move(array));
  const py::capsule owner(kept.get(), [](void* held) { delete static_cast<Array*>(held); });
  const Array& held = *kept.release();
  return Doubles({held.shape.begin(), held.shape.end()}, held.data(), owner);
}

ArrayView shape_only(const Lengths& lengths) {
  static const double unread = 0;
  return {&unread, {lengths.data(), lengths.data() + lengths.size()}};
}

py::tuple to_tuple(const Shape& shape) {
  py::tuple lengths(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) lengths[axis] = shape[axis];
  return lengths;
}

py::object read_only(const ArrayView& view, py::handle owner) {
  if (!view.given()) return py::none();
  Doubles array({view.shape.begin(), view.shape.end()}, view.data, owner);
  array.attr("setflags")(py::arg("write") = false);
  return std::move(array);
}

}  // namespace gaussprop::python
