#pragma once

#include <vector>

#include "pieces/node.hpp"

namespace gaussprop::control {

/// Where a stage takes exact moments, and not the tangent.
enum class Moments { where_bent, where_uncertain, always };

/// A piece at each stage of a plan, where its input is Gaussian.
///
/// Exact moments cost some fifty times a tangent, and under feedback most inputs are too narrow for
/// the two to differ. So each stage takes the tangent unless a probe finds that the piece bends
/// within its input's spread. Only the constructor allocates.
class StageFunction {
 public:
  StageFunction(const Piece& piece, Index stages, const pieces::Mode& mode, Moments policy);

  /// Takes every stage's input for a point, until its next call to `propagate`.
  void forget_covariances() noexcept;

  /// Moves each stage's tangent to the stage before. A tangent at the same point is not found
  /// again, unless the piece may have changed.
  void shift() noexcept { first_slot_ = slot(1); }

  /// Sets the mean and slope at x (D,), under the covariance that the stage was last given.
  Status linearise(Index k, const double* x) noexcept;

  /// After linearise at x: sets all moments under `cov`, which the stage then holds. Stages come in
  /// order. Where it takes the tangent, the covariance lacks the errors of any Gaussian process.
  Status propagate(Index k, const double* x, const double* cov) noexcept;

  bool is_exact(Index k) const noexcept { return exact_[k]; }
  /// The packed moments of the last of those two calls. After propagate, the caller may change
  /// them.
  double* moments() noexcept { return moments_; }
  /// After propagate: the value at x alone, and the input and tape that the evaluator has used.
  const double* value(Index k) const noexcept { return &point_tapes_(slot(k), 0); }
  const double* input(Index k) const noexcept;
  const double* tape(Index k) const noexcept;
  pieces::Evaluator& evaluator() const noexcept { return *evaluator_; }

  const Piece piece;
  const Index D, E;

 private:
  Index slot(Index k) const noexcept { return (first_slot_ + k) % points_.rows(); }
  Status find_own_tangent(Index k, const double* x) noexcept;
  Status find_tangent(const double* x, double* tape) noexcept;
  bool bends(Index k, const double* x, const double* cov) noexcept;

  Moments policy_;
  /// Whether it is known to give the same answer at every call.
  bool is_fixed_;
  /// The second finds means and slopes alone.
  pieces::EvaluatorPointer evaluator_, of_means_;
  std::vector<bool> exact_;
  /// A row for each stage: its packed input.
  RowMatrix inputs_;
  /// A ring with a slot for each stage: the point of its tangent, or NaN, and its tape.
  RowMatrix points_, point_tapes_;
  Index first_slot_ = 0;
  Vector point_, probe_, spread_, trusted_spread_, probe_tape_, tape_, tangent_moments_;
  RowMatrix product_;
  Index trusted_until_ = -1;
  double* moments_ = nullptr;
};

}  // namespace gaussprop::control
