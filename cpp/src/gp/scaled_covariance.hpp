#pragma once

#include "gp/kernels/scaled_covariance.hpp"
#include "gp/model.hpp"
#include "linalg/gaussian_input.hpp"

namespace gaussprop::gp {

using small::ConstMat, small::ConstVec, small::Mat, small::Vec;

/// The input's covariance in units of the length scales of one output, or of a pair: (G2).
struct ScaledCovariance {
  double delta;
  ConstVec h;
  ConstMat G, Z;
  /// For a pair, the maps from nu to p of (G7).
  ConstMat B_i, B_j;
  /// Whether I - G Z gives P with less than a digit lost to cancellation.
  bool narrow;
  /// I - G Z, which is computed only for derivatives.
  const double* narrow_P;

  /// Sets the upper triangle R of (G8), with R R' = P. `work` holds 2 D^2 doubles.
  void compute_R(Mat R, double* work) const noexcept;
  /// If the input is narrow, this needs derivatives to be on. `work` holds 3 D^2 doubles.
  void compute_P(Mat P, double* work) const noexcept;
};

/// One thread's cache of scaled covariances. It computes them in groups, one in each lane of a
/// vector, in the order in which a propagation asks. Each is valid until the next is asked for.
class ScaledCovariances {
 public:
  ScaledCovariances(const Model& model, Arena& arena);

  void start(const GaussianInput& input, bool derivatives) noexcept;
  ScaledCovariance of_output(Index i) noexcept { return find(2 * i, false); }
  ScaledCovariance of_pair(Index i, Index j) noexcept;

 private:
  ScaledCovariance find(Index slot, bool swapped) noexcept;

  const Model& model_;
  Index lanes_;
  /// The group in the cache, and its first slot.
  simd::CovarianceGroup group_;
  Index first_;
  double* zeros_;
};

}  // namespace gaussprop::gp
