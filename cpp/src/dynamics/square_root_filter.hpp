#pragma once

#include "pieces/covariance.hpp"

namespace gaussprop::loops {

/// A Kalman step in square-root form, on the linear model (F1) of docs/dynamics-mathematics.md.
///
/// A state is its mean plus F u, for standard normal u. The step writes the measurement, the new
/// state and the old u as sums of independent variables, and rotates those until the measurement
/// takes the first few and the new state the next E. Nothing is inverted and no covariance is
/// subtracted, so diffuse starts and noiseless models keep their accuracy. No call allocates.
class SquareRootFilter {
 public:
  SquareRootFilter(Index states, Index measured);

  /// Starts a step from the state's F, with the transition's slope (E, E) and unexplained
  /// covariance. The measurement's rows stay empty until `observe`.
  void predict(const RowMatrix& root, const double* slope, const double* unexplained) noexcept;

  /// Takes the observation's slope (E, M) and unexplained covariance.
  void observe(const double* slope, const double* unexplained) noexcept;

  /// Conditions on one entry of the measurement, given as its innovation, and
  /// adds its log density. If it was known already, returns how far it is from that, or else zero.
  double measure(Index entry, double innovation, double& log_density) noexcept;

  /// Before `finish`: sets row i of `gain` (M, E) to the state's shift for a unit innovation of
  /// entry i. That is zero for an entry that was missing, or known already.
  void find_gain(RowMatrix& gain) const noexcept;

  /// Ends the step.
  void finish() noexcept;

  /// How far the measurements moved the new state, and its F.
  auto state_shift() const noexcept { return shift_.segment(M_, E_); }
  auto root() const noexcept { return loadings_.block(M_, conditioned_, E_, E_); }

  /// The old u is past_shift + past_gain u + past_noise r, for the new u and an independent r.
  auto past_shift() const noexcept { return shift_.tail(E_); }
  auto past_gain() const noexcept { return loadings_.block(M_ + E_, conditioned_, E_, E_); }
  auto past_noise() const noexcept {
    return loadings_.bottomRightCorner(E_, M_ + E_ - conditioned_);
  }

 private:
  void triangularise_row(Index row, Index column) noexcept;
  bool is_determined(Index row) const noexcept;

  Index E_, M_, conditioned_ = 0;
  pieces::Covariance of_state_, of_measurement_;
  /// A row for each entry of the measurement, the new state and the old u, and a column for each
  /// independent variable. The first `conditioned_` variables are fixed by the measurement.
  Matrix loadings_;
  /// For each row, how far it has moved, and the size that its rounding is relative to.
  Vector shift_, magnitude_;
  /// The entry of the measurement that fixed each of those variables.
  std::vector<Index> measured_;
};

}  // namespace gaussprop::loops
