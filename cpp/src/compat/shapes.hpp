#pragma once

#include <initializer_list>
#include <string>

#include "gaussprop/array.hpp"

// MATLAB drops trailing axes of length one and stores sizes as doubles, and its readers may drop
// every such axis. Errors are std::invalid_argument, and name the argument.
namespace gaussprop::compat {

/// The same values with shape `expected`, from which the shape of `array` may differ only by axes
/// of length one. `reason` is as for require_shape.
ArrayView restore_axes(const char* name, const ArrayView& array, const Shape& expected,
                       const std::string& reason);

/// A copy whose axis i is axis `order[i]` of `array`.
Array permute_axes(const ArrayView& array, std::initializer_list<int> order);

/// The one value of `array`.
double scalar(const char* name, const ArrayView& array);

/// The one value of `array`, which must be a whole number above zero.
Index count(const char* name, const ArrayView& array);

}  // namespace gaussprop::compat
