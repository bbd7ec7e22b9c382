#pragma once

#include <cmath>

#include "base/checks.hpp"
#include "gaussprop/record.hpp"
#include "gp/change_detector.hpp"

// What the records of Gaussian processes and of online models share.
namespace gaussprop {

/// Far past what any memory holds, and small enough that its square does not overflow an Index.
constexpr double kLargestSavedCapacity = 1e9;

inline const Array& get_checked(const Record& record, const char* name, const Shape& shape) {
  const Array& array = record.get(name);
  require_shape(name, array, shape, "in this saved model");
  require_finite(name, array);
  return array;
}

inline Index get_integer(const Record& record, const char* name, double most) {
  const double value = get_checked(record, name, {})[0];
  if (value < 0 || value > most || value != std::floor(value)) {
    refuse("%s must be an integer from 0 to %g, got %g", name, most, value);
  }
  return static_cast<Index>(value);
}

/// Appends each run of numbers to the record's array of that name, which has one axis.
inline gp::StateVisitor state_writer(Record& record) {
  return [&record](const char* name, double* values, Index count) {
    Array& array = record.arrays[name];
    array.values.insert(array.values.end(), values, values + count);
    array.shape = {static_cast<Index>(array.values.size())};
  };
}

/// Reads them back in the same order.
inline gp::StateVisitor state_reader(const Record& record) {
  return [&record, used = std::map<std::string, Index>()](const char* name, double* values,
                                                          Index count) mutable {
    const ArrayView array = record.get(name);
    Index& first = used[name];
    if (first == 0) require_finite(name, array);
    if (first + count > array.size()) refuse("%s is too short for this saved model", name);
    std::copy_n(array.data + first, count, values);
    first += count;
  };
}

}  // namespace gaussprop
