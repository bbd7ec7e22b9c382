#pragma once

#include "gaussprop/gp.hpp"

namespace gaussprop {

/// Row-major arrays that the caller owns.
struct PredictionView {
  double* mean;                      ///< (..., E).
  double* variance;                  ///< (..., E).
  double* mean_wrt_x = nullptr;      ///< (..., E, D). Give both derivatives or neither.
  double* variance_wrt_x = nullptr;  ///< (..., E, D).
};

/// The leading axes of points x (..., D). Throws std::invalid_argument if x is not valid.
Shape prediction_shape(const GaussianProcess& model, const ArrayView& x);

/// The posterior at known points, over threads. `noise` adds the observation noise.
void predict(const GaussianProcess& model, const ArrayView& x, bool noise, PredictionView out);

/// Output e has the posterior mean prior_mean[e] + the sum over i of weights(e, i) times the
/// kernel, with a signal_std of one, between x and centres(e, i).
struct KernelExpansion {
  Array centres;  ///< (E, m, D): the inputs, or a sparse model's inducing inputs.
  Array weights;  ///< (E, m).
};

KernelExpansion kernel_expansion(const GaussianProcess& model);

}  // namespace gaussprop
