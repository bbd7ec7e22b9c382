#include "base/checks.hpp"

#include <cmath>

namespace gaussprop {

std::string element_name(const char* name, const Shape& shape, Index flat) {
  std::string position;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    position = (axis > 0 ? ", " : "") + std::to_string(flat % shape[axis]) + position;
    flat /= shape[axis];
  }
  return shape.rank() == 0 ? name : std::string(name) + "[" + position + "]";
}

std::string counted(Index count, const char* noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

Shape leading_axes(const char* name, const ArrayView& array, const Shape& inner, Index inputs) {
  const Shape& shape = array.shape;
  if (shape.rank() < inner.rank() ||
      !std::equal(inner.begin(), inner.end(), shape.end() - inner.rank())) {
    require_shape(name, array, inner,
                  "to match the model's " + counted(inputs, "input") + ", after any batch axes");
  }
  return {shape.begin(), shape.end() - inner.rank()};
}

void require_shape(const char* name, const ArrayView& array, const Shape& expected,
                   const std::string& reason) {
  if (array.given() && array.shape == expected) return;
  refuse("%s must have shape %s %s, got %s", name, expected.text().c_str(), reason.c_str(),
         array.given() ? array.shape.text().c_str() : "nothing");
}

void refuse_element(const char* name, const ArrayView& array, const char* quality,
                    const double* bad) {
  const std::string element = element_name(name, array.shape, bad - array.begin());
  if (std::isnan(*bad)) refuse("%s must be %s, but %s is NaN", name, quality, element.c_str());
  refuse("%s must be %s, but %s is %g", name, quality, element.c_str(), *bad);
}

void require_finite(const char* name, const ArrayView& array) {
  require_each(name, array, "finite", [](double value) { return std::isfinite(value); });
}

void require_positive(const char* name, const ArrayView& array) {
  require_finite(name, array);
  require_each(name, array, "positive", [](double value) { return value > 0; });
}

void require_non_negative(const char* name, const ArrayView& array) {
  require_finite(name, array);
  require_each(name, array, "zero or positive", [](double value) { return value >= 0; });
}

Shape broadcast_batches(const char* first_name, const Shape& first, const char* second_name,
                        const Shape& second) {
  Shape common;
  for (int back = std::max(first.rank(), second.rank()); back > 0; --back) {
    const Index a = back <= first.rank() ? first[first.rank() - back] : 1;
    const Index b = back <= second.rank() ? second[second.rank() - back] : 1;
    if (a != b && a != 1 && b != 1) {
      refuse("the batch axes of %s, %s, do not broadcast with those of %s, %s", first_name,
             first.text().c_str(), second_name, second.text().c_str());
    }
    common.append(a == 1 ? b : a);
  }
  return common;
}

Index broadcast_source(const Shape& from, const Shape& to, Index flat) noexcept {
  Index source = 0, stride = 1;
  for (int back = 1; back <= from.rank(); ++back) {
    const Index length = to[to.rank() - back], own = from[from.rank() - back];
    if (own > 1) source += flat % length * stride;
    flat /= length;
    stride *= own;
  }
  return source;
}

Array broadcast(const char* name, const ArrayView& array, const Shape& shape,
                const std::string& reason) {
  bool fits = array.given() && array.shape.rank() <= shape.rank();
  for (int back = 1; fits && back <= array.shape.rank(); ++back) {
    const Index own = array.shape[array.shape.rank() - back];
    fits = own == 1 || own == shape[shape.rank() - back];
  }
  if (!fits) require_shape(name, array, shape, reason + ", or broadcast to it");
  Array result(shape);
  for (Index flat = 0; flat < shape.size(); ++flat) {
    result[flat] = array.data[broadcast_source(array.shape, shape, flat)];
  }
  return result;
}

}  // namespace gaussprop
