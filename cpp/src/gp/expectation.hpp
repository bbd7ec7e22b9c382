#pragma once

#include "gaussprop/moments.hpp"
#include "gp/adjoint.hpp"
#include "gp/kernels/points.hpp"
#include "gp/spread.hpp"

namespace gaussprop::gp {

/// What is linear in one output, with signal_std = 1: its mean and its covariance with the input.
class alignas(64) Expectation {
 public:
  Expectation() = default;
  Expectation(const Model& model, Index output, bool derivatives, Arena& arena);

  void compute(const GaussianInput& input, const Spread& spread, Cross cross) noexcept;

  /// After compute, prepares for differentiate.
  void prepare_derivatives(const GaussianInput& input, const Spread& spread, Cross cross) noexcept;

  /// Sets `out` to the gradient of weights' [mean(), cross()].
  /// If `adjoint` is given, adds the gradient by this output's parameters to it.
  void differentiate(const double* weights, GradientView out, Adjoint* adjoint = nullptr) noexcept;

  double mean() const noexcept { return sums_[0]; }
  /// The sum of beta q nu. For a narrow input, it is the slope in units of the length scales.
  small::ConstVec first_moment() const noexcept { return {sums_ + 1, D_}; }
  small::ConstVec cross() const noexcept { return {cross_, D_}; }
  /// The covariance with the whitened input: cov(x, f) = F whitened_cross().
  small::ConstVec whitened_cross() const noexcept { return {whitened_, rank_}; }

  Index index() const noexcept { return index_; }
  Index count() const noexcept { return count_; }
  Index filled() const noexcept { return model_->filled; }
  const Output& output() const noexcept { return *output_; }
  const simd::Sighting& points() const noexcept { return points_; }
  /// After prepare_derivatives: (s + Lambda)^-1 Lambda^1/2, which maps nu to y, the gradient of
  /// log q by the mean.
  small::ConstMat slope_map() const noexcept { return {slope_map_, D_, D_}; }
  /// log |I + G'G|.
  double log_det() const noexcept { return log_det_; }

 private:
  void compute_slope_map(const Spread& spread) noexcept;

  const Model* model_;
  const Output* output_;
  Index index_, count_, D_, rank_;
  simd::Sighting points_;
  double log_det_;
  double *sums_, *whitened_, *cross_, *work_;
  double* slope_map_;
  // For derivatives: a one and y for each point, the map from nu to a point's share of cross(),
  // the derivative of that map by s, and the gradient of mean() by the mean.
  double *y_, *cross_map_, *cross_map_change_, *slope_, *weights_;
};

}  // namespace gaussprop::gp
