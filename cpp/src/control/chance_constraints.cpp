#include "control/chance_constraints.hpp"

#include <cmath>

#include "base/checks.hpp"
#include "pieces/node.hpp"

namespace gaussprop::control {

using namespace pieces;

namespace {

/// By bisection, for a probability from a half up to one.
double normal_quantile(double probability) {
  // No probability below one has a larger quantile, and this many halvings exhaust a double.
  constexpr double kLargest = 10;
  constexpr int kHalvings = 60;
  if (!(probability >= 0.5 && probability < 1)) {
    refuse("probability must be at least 0.5 and below 1, got %g", probability);
  }
  double low = 0, high = kLargest;
  for (int k = 0; k < kHalvings; ++k) {
    const double middle = 0.5 * (low + high);
    (0.5 * std::erfc(middle / std::sqrt(2.0)) > 1 - probability ? low : high) = middle;
  }
  return low;
}

/// As a function of E states and U controls.
Piece function_of(const ChanceConstraints& given, Index E, Index U) {
  if (given.function.has_value() == given.matrix.given()) {
    refuse("a chance constraint needs either a matrix or a function");
  }
  const Shape& shape = given.matrix.shape;
  const Index columns = shape.rank() > 0 ? shape[shape.rank() - 1] : 0;
  if (!given.function && columns != E && columns != E + U) {
    const Index rows = shape.rank() == 2 ? shape[0] : 1;
    require_shape("the constraints' matrix", given.matrix, {rows, E}, "to match the state");
  }
  const Piece function = given.function ? *given.function : linear(given.matrix);
  if (function.inputs() == E + U) return function;
  if (function.inputs() == E) return chain({pieces::select(E + U, range(0, E)), function});
  refuse("a constraint must take the state (%td) or the state and controls (%td), but it is %s", E,
         E + U, describe(function).c_str());
}

void append_columns(RowMatrix& table, const RowMatrix& more) {
  table.conservativeResize(more.rows(), table.cols() + more.cols());
  table.rightCols(more.cols()) = more;
}

}  // namespace

RowMatrix along_horizon(const char* name, const ArrayView& given, Index steps, Index columns,
                        const char* noun) {
  const bool listed = columns == 1 && given.shape == Shape{steps};
  if (listed || given.shape == Shape{steps, columns}) return ConstRows(given.data, steps, columns);
  const std::string reason = "for " + counted(steps, "step") + " and " + counted(columns, noun);
  return ConstRows(broadcast(name, given, {steps, columns}, reason).data(), steps, columns);
}

Status check_constraint_bounds(const double* bounds, Index H, Index C) noexcept {
  for (Index i = 0; i < H * C; ++i) {
    if (bounds[i] > -INFINITY) continue;
    return Status::invalid(
        "bounds must be finite, or infinity for none, but that of constraint %td at step %td is %g",
        i % C, i / C + 1, bounds[i]);
  }
  return {};
}

Constraints::Constraints(const std::vector<ChanceConstraints>& given, Index H, Index E, Index U)
    : bounds(H, 0), quantiles(H, 0) {
  std::vector<Piece> parts;
  RowMatrix soft(1, 0);
  for (const ChanceConstraints& each : given) {
    const Index C = parts.emplace_back(function_of(each, E, U)).outputs();
    require_memory(8.0 * H * (bounds.cols() + C), "this plan", "take fewer steps");
    append_columns(bounds, along_horizon("bounds", each.bounds, H, C, "constraint"));
    Array levels(each.probability);
    for (double& level : levels.values) level = normal_quantile(level);
    append_columns(quantiles, along_horizon("probability", levels, H, C, "constraint"));
    require_positive("penalty", each.penalty);
    append_columns(soft, each.penalty.given()
                             ? along_horizon("penalty", each.penalty, 1, C, "constraint")
                             : RowMatrix::Zero(1, C));
  }
  check_constraint_bounds(bounds.data(), H, bounds.cols()).require();
  penalties = soft.transpose();
  if (!parts.empty()) function = parts.size() == 1 ? parts[0] : stack(parts);
}

}  // namespace gaussprop::control
