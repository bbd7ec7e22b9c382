#pragma once

#include "gaussprop/planner.hpp"
#include "pieces/packed.hpp"

namespace gaussprop::control {

/// A table with a row for each step. With one column, it may be given as a list of the steps.
RowMatrix along_horizon(const char* name, const ArrayView& given, Index steps, Index columns,
                        const char* noun);

/// Refuses the bound of a constraint that is NaN or minus infinity.
Status check_constraint_bounds(const double* bounds, Index H, Index C) noexcept;

/// All of a planner's chance constraints, checked and side by side.
struct Constraints {
  /// Throws std::invalid_argument.
  Constraints(const std::vector<ChanceConstraints>& given, Index horizon, Index states,
              Index controls);

  /// From a state and the controls that led to it, to C values. It is absent if C is zero.
  std::optional<Piece> function;
  /// (H, C): the bounds, and the standard normal quantiles of the probabilities.
  RowMatrix bounds, quantiles;
  /// (C,): zero for a hard constraint.
  Vector penalties;
};

}  // namespace gaussprop::control
