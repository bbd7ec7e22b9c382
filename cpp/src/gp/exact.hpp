#pragma once

#include "gaussprop/status.hpp"
#include "gp/kernels/rbf.hpp"
#include "gp/model.hpp"

// The posterior given every point, with signal_std = 1. A is the kernel matrix plus the noise.
namespace gaussprop::gp {

constexpr double kLogTwoPi = 1.8378770664093454836;

/// Past this trace of A^-1, rounding errors are a tenth of the prior variance.
constexpr double kLargestInverseTrace = 0.1 / kEpsilon;
/// The noise that a refusal advises has this margin, for rounding and for the printed figure.
constexpr double kAdviceMargin = 1.2;

/// Sets the lower triangle of the n x n `a` to the Cholesky factor of A, for the first n points.
/// Its columns need room for padded(n). False if A is not positive definite.
[[nodiscard]] bool factorise_kernel_matrix(const Matrix& points, const Vector& inverse_lengthscales,
                                           const Vector& noise, dense::Ref a, int threads = 1);

/// The gradient of a weighted sum of kernels between points a and b.
struct KernelGradient {
  KernelGradient(Index b_count, Index D)
      : differences(Matrix::Zero(b_count, D)), squares(Vector::Zero(D)) {}

  /// Adds the terms of the rows of `a` from first_a and those of `b` from first_b. Destroys the
  /// weights, whose columns need room for whole panels.
  void add(const Matrix& a, Index first_a, const Matrix& b, Index first_b, const Vector& scale,
           dense::Ref weights) {
    const Index D = a.cols();
    simd::kernels<simd::Rbf>().add_difference_moments(
        {&a(first_a, 0), weights.rows(), D, a.rows()},
        {&b(first_b, 0), weights.cols(), D, b.rows()}, scale.data(),
        {weights.data(), weights.rows(), weights.cols(), weights.outerStride()},
        {&differences(first_b, 0), weights.cols(), D, differences.rows()}, squares.data());
  }

  /// Over the squared length scales, these are the derivatives by b and by their logs.
  Matrix differences;
  Vector squares;
};

/// The log density of y, given A's Cholesky factor and y' A^-1 y.
double log_density(const dense::ConstRef& factor, double quadratic) noexcept;

/// Whether an output with this trace of A^-1 and this |beta|^2 gives meaningful moments. A
/// Cholesky factorisation that fails counts as an infinite trace.
Status check_conditioning(const GpParameters& parameters, Index output, double inverse_trace,
                          double beta_squared) noexcept;

/// Completes a model from start_model, of the exact or mean-only kind.
void condition_exactly(Model& model);

}  // namespace gaussprop::gp
