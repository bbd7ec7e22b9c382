#pragma once

#include <limits>

#include "gaussprop/status.hpp"
#include "gp/model.hpp"

// The posterior given every point, with signal_std = 1. A is the kernel matrix plus the noise.
namespace gaussprop::gp {

constexpr double kLogTwoPi = 1.8378770664093454836;

/// Past this trace of A^-1, rounding errors are a tenth of the prior variance.
constexpr double kLargestInverseTrace = 0.1 / std::numeric_limits<double>::epsilon();

/// Sets the lower triangle of the first n rows of `out` to the kernel matrix of the first n
/// points, where n = out.cols(). Both have padded(n) rows at least.
void fill_kernel_matrix(const Matrix& points, const Vector& inverse_lengthscales, dense::Ref out);

/// The log density of y, given A's Cholesky factor and y' A^-1 y.
double log_density(const dense::ConstRef& factor, double quadratic) noexcept;

/// Whether an output with this trace of A^-1 and this |beta|^2 gives meaningful moments. A
/// Cholesky factorisation that fails counts as an infinite trace.
Status check_conditioning(const GpParameters& parameters, Index output, double inverse_trace,
                          double beta_squared) noexcept;

/// Completes a model from start_model, of the exact or mean-only kind.
void condition_exactly(Model& model);

}  // namespace gaussprop::gp
