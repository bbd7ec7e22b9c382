#include "arrays.hpp"

#include <memory>
#include <utility>

#include "gaussprop/status.hpp"

namespace gaussprop::python {
namespace {

using Doubles = py::array_t<double, py::array::c_style>;

/// Subclasses, such as masked arrays, may mean something other than their buffer.
bool is_plain_doubles(py::handle value) {
  return Py_TYPE(value.ptr()) == py::detail::npy_api::get().PyArray_Type_ &&
         Doubles::check_(value) &&
         py::detail::check_flags(value.ptr(), py::detail::npy_api::NPY_ARRAY_ALIGNED_);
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
  shape = Shape(array.shape(), array.shape() + array.ndim());
}

Argument Argument::optional(py::handle value, const char* name) {
  return value.is_none() ? Argument() : Argument(value, name);
}

// pybind11's constructors build vectors of lengths and strides, which would show in a small call.
Result::Result(const Shape& shape)
    : array(py::reinterpret_steal<py::array>(py::detail::npy_api::get().PyArray_NewFromDescr_(
          py::detail::npy_api::get().PyArray_Type_, py::dtype::of<double>().release().ptr(),
          shape.rank(), const_cast<Index*>(shape.begin()), nullptr, nullptr, 0, nullptr))) {
  if (!array) throw py::error_already_set();
  data = static_cast<double*>(array.mutable_data());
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
