#pragma once

#include "arrays.hpp"
#include "gaussprop/moments.hpp"

namespace gaussprop::python {

/// NumPy arrays for a batch of moments.
struct MomentResults {
  MomentResults(const Shape& batch, Index D, Index E)
      : mean(batch + Shape{E}), cov(batch + Shape{E, E}), cross(batch + Shape{D, E}) {}

  MomentsView view() const { return {mean.data, cov.data, cross.data}; }
  py::tuple tuple() const { return py::make_tuple(mean.array, cov.array, cross.array); }

  Result mean, cov, cross;
};

/// NumPy arrays for the gradients of an array of numbers.
struct GradientResults {
  GradientResults(const Shape& numbers, Index D)
      : mean(numbers + Shape{D}), cov(numbers + Shape{D, D}) {}

  GradientView view() const { return {mean.data, cov.data}; }

  Result mean, cov;
};

}  // namespace gaussprop::python
