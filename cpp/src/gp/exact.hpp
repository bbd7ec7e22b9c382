#pragma once

#include "gp/model.hpp"

// The posterior given every point, with signal_std = 1. A is the kernel matrix plus the noise.
namespace gaussprop::gp {

/// Sets the lower triangle of the first n rows of `out` to the kernel matrix of the first n
/// points, where n = out.cols(). Both have padded(n) rows at least.
void fill_kernel_matrix(const Matrix& points, const Vector& inverse_lengthscales, dense::Ref out);

/// Sets beta = A^-1 y, given A's Cholesky factor, and returns the log density of y.
double solve_targets(const dense::ConstRef& factor, const Vector& y, Eigen::Ref<Vector> beta);

/// Throws unless an output with this trace of A^-1 and this beta gives meaningful moments. A
/// Cholesky factorisation that fails counts as an infinite trace.
void require_conditioned(const GpParameters& parameters, Index output, double inverse_trace,
                         const Vector& beta);

/// Completes a model from start_model, of the exact or mean-only kind.
void condition_exactly(Model& model);

}  // namespace gaussprop::gp
