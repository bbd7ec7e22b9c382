#include "compat/shapes.hpp"

#include <cmath>

#include "base/checks.hpp"

namespace gaussprop::compat {
namespace {

Shape squeezed(const Shape& shape) {
  Shape kept;
  for (Index length : shape) {
    if (length != 1) kept.append(length);
  }
  return kept;
}

}  // namespace

ArrayView restore_axes(const char* name, const ArrayView& array, const Shape& expected,
                       const std::string& reason) {
  if (!array.given() || squeezed(array.shape) != squeezed(expected)) {
    require_shape(name, array, expected, reason);
  }
  return {array.data, expected};
}

Array permute_axes(const ArrayView& array, std::initializer_list<int> order) {
  Shape shape, strides;
  for (int axis : order) {
    shape.append(array.shape[axis]);
    strides.append(Shape(array.shape.begin() + axis + 1, array.shape.end()).size());
  }
  Array result(shape);
  Index position[Shape::kMaxRank] = {}, source = 0;
  for (double& value : result.values) {
    value = array.data[source];
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      source += strides[axis];
      if (++position[axis] < shape[axis]) break;
      source -= strides[axis] * shape[axis];
      position[axis] = 0;
    }
  }
  return result;
}

double scalar(const char* name, const ArrayView& array) {
  return *restore_axes(name, array, {1, 1}, "as it is one number").data;
}

Index count(const char* name, const ArrayView& array) {
  const double value = scalar(name, array);
  if (!(value >= 1 && value < 0x1p31 && value == std::floor(value))) {
    refuse("%s must be a whole number from 1 to 2^31 - 1, got %g", name, value);
  }
  return static_cast<Index>(value);
}

}  // namespace gaussprop::compat
