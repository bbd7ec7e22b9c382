#include "control/chance_penalty.hpp"

#include <cmath>

#include "base/checks.hpp"
#include "pieces/node.hpp"

namespace gaussprop::loops {

using namespace pieces;

namespace {

/// By bisection, for a probability from a half up to one.
double normal_quantile(double probability) {
  // No probability below one has a larger quantile, and this many halvings exhaust a double.
  constexpr double kLargest = 10;
  constexpr int kHalvings = 60;
  double low = 0, high = kLargest;
  for (int k = 0; k < kHalvings; ++k) {
    const double middle = 0.5 * (low + high);
    (0.5 * std::erfc(middle / std::sqrt(2.0)) > 1 - probability ? low : high) = middle;
  }
  return low;
}

}  // namespace

class ChancePenalty::PenaltyEvaluator final : public Evaluator {
 public:
  PenaltyEvaluator(const ChancePenalty& chance, Index inputs)
      : Evaluator(inputs, 1), chance_(chance) {}

  Status forward(const double* in, double* tape) noexcept override {
    std::fill_n(tape, tape_size, 0.0);
    for (Index c = 0; c < chance_.matrix_.rows(); ++c) {
      const double amount = chance_.excess(c, in, in + D, D).amount;
      tape[0] += chance_.weights_[c] * amount * amount;
    }
    return {};
  }

  Status backward(const double* in, const double*, const double* cotangent,
                  double* gradient) noexcept override {
    Packed by_x(gradient, D);
    std::fill_n(gradient, gaussian_size(D), 0.0);
    for (Index c = 0; c < chance_.matrix_.rows(); ++c) {
      const auto a = chance_.matrix_.row(c);
      const Excess excess = chance_.excess(c, in, in + D, D);
      const double weighted_excess = cotangent[0] * chance_.weights_[c] * excess.amount;
      by_x.mean.head(a.size()) += 2 * weighted_excess * a.transpose();
      if (excess.std == 0) continue;
      by_x.cov.topLeftCorner(a.size(), a.size()) +=
          weighted_excess * chance_.quantiles_[c] / excess.std * a.transpose().lazyProduct(a);
    }
    return {};
  }

 private:
  const ChancePenalty& chance_;
};

ChancePenalty::ChancePenalty(const ChanceConstraints& given, Index states) {
  const Index rows = given.matrix.shape.rank() == 2 ? given.matrix.shape[0] : 1;
  if (given.matrix.shape != Shape{states}) {
    require_shape("the constraints' matrix", given.matrix, {rows, states}, "to match the state");
  }
  require_finite("matrix", given.matrix);
  require_finite("bounds", given.bounds);
  require_positive("penalty", given.penalty);
  const auto per_row = [&](const char* name, const ArrayView& values) -> Vector {
    return ConstValues(broadcast(name, values, {rows}, "for " + counted(rows, "constraint")).data(),
                       rows);
  };
  matrix_ = ConstRows(given.matrix.data, rows, states);
  bounds_ = per_row("bounds", given.bounds);
  weights_ = per_row("penalty", given.penalty);
  quantiles_ = per_row("probability", given.probability);
  for (double& value : quantiles_) {
    if (!(value >= 0.5 && value < 1)) {
      refuse("probability must be at least 0.5 and below 1, got %g", value);
    }
    value = normal_quantile(value);
  }
}

ChancePenalty::Excess ChancePenalty::excess(Index row, const double* mean, const double* cov,
                                            Index stride) const noexcept {
  const auto a = matrix_.row(row);
  double variance = 0;
  for (Index i = 0; i < a.size(); ++i) {
    variance += a[i] * a.dot(ConstValues(cov + i * stride, a.size()));
  }
  const double std = std::sqrt(std::max(variance, 0.0));
  const double quantile = a.dot(ConstValues(mean, a.size())) + quantiles_[row] * std;
  return {std::max(quantile - bounds_[row], 0.0), std};
}

Piece ChancePenalty::penalty(Index inputs) const {
  return finish({{"chance_penalty"}, inputs, 1, [chance = *this, inputs](const Mode&) {
                   return std::make_unique<PenaltyEvaluator>(chance, inputs);
                 }});
}

double ChancePenalty::violation(const Trajectory& trajectory) const noexcept {
  const Index E = matrix_.cols();
  const double *means = trajectory.means.data(), *covs = trajectory.covs.data();
  double worst = 0;
  for (Index t = 1; t < trajectory.means.shape[0]; ++t) {
    for (Index c = 0; c < matrix_.rows(); ++c) {
      worst = std::max(worst, excess(c, means + t * E, covs + t * E * E, E).amount);
    }
  }
  return worst;
}

}  // namespace gaussprop::loops
