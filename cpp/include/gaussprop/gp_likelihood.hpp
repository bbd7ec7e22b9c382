#pragma once

#include <memory>

#include "gaussprop/gp.hpp"

// What an optimiser needs to fit a Gaussian process, one output at a time.
namespace gaussprop {

/// Checks training data as GaussianProcess does, and returns the sizes (n, D, E).
Shape check_gp_data(const ArrayView& inputs, const ArrayView& targets);

/// A copy of valid inducing inputs, as (m, D) or (E, m, D). Throws std::invalid_argument otherwise.
Array checked_inducing_inputs(const ArrayView& inducing, Index D, Index E);

/// Refuse an exact or a sparse model that would not fit in memory while `threads` threads build it.
void require_exact_memory(Index points, Index outputs, int threads);
void require_sparse_memory(Index inducing_points, Index outputs, int threads);

struct Interval {
  double low, high;
};

/// The log likelihood at its best prior mean and signal_std, and its gradient.
struct LikelihoodValue {
  /// Minus infinity, with no gradient, if the kernel matrix is singular to working precision.
  double value;
  double prior_mean, signal_std;
  /// (D + 1,): by the log of each length scale, then by that of noise_std / signal_std.
  Array gradient;
  /// (m, D), for a sparse kind.
  Array wrt_inducing_inputs;
};

/// One output's log marginal likelihood, or variational bound, as a function of its length scales
/// and noise_std / signal_std. The prior mean and signal_std that maximise it have closed forms.
///
/// An exact one holds an n x n array; a sparse one takes O(n m^2) time and O(n D + m^2) memory.
/// It has one owner.
class GpLikelihood {
 public:
  /// What the closed forms are held to. The ratio that is evaluated must allow both deviations.
  struct Limits {
    Interval prior_mean, signal_std, noise_std;
  };

  /// Copies the inputs (n, D) and the targets (n,).
  GpLikelihood(const ArrayView& inputs, const ArrayView& targets, GpKind kind, Limits limits);
  ~GpLikelihood();

  /// `inducing_inputs` (m, D) is for a sparse kind. The result does not depend on `threads`.
  LikelihoodValue evaluate(const ArrayView& lengthscales, double noise_ratio,
                           const ArrayView& inducing_inputs = {}, int threads = 1);

 private:
  struct Problem;
  std::unique_ptr<Problem> problem_;
};

}  // namespace gaussprop
