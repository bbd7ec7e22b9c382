#pragma once

#include <memory>

#include "gaussprop/gp.hpp"

// What an optimiser needs to fit a Gaussian process, one output at a time.
namespace gaussprop {

/// Checks training data as GaussianProcess does, and returns the sizes (n, D, E).
Shape check_gp_data(const ArrayView& inputs, const ArrayView& targets);

/// A copy of valid inducing inputs, as (m, D) or (E, m, D). Throws std::invalid_argument otherwise.
Array checked_inducing_inputs(const ArrayView& inducing, Index D, Index E);

/// The points that each output uses: a sparse model's inducing inputs, less the repeats of the last
/// that may fill an output's own set, or all of an exact model's inputs.
std::vector<Index> points_per_output(const GaussianProcess& model);

/// Refuse an exact or a sparse model that would not fit in memory while `threads` threads build it.
void require_exact_memory(Index points, Index outputs, int threads);
void require_sparse_memory(Index inducing_points, Index outputs, int threads);

/// A target whose extra noise variance is this many times signal_std^2, or more, is an outlier:
/// the model holds it, but it has no effect on any prediction.
constexpr double kOutlierNoise = 1e12;

struct Interval {
  double low, high;
};

/// The log likelihood at its best prior mean and signal_std, and its gradient.
struct LikelihoodValue {
  /// Minus infinity, with nothing else set, if the kernel matrix is singular to working precision.
  double value;
  double prior_mean, signal_std;
  /// (D + 2,): by the log of each length scale, of noise_std / signal_std, and of signal_std.
  Array gradient;
  /// (m, D), for a sparse kind.
  Array wrt_inducing_inputs;
  /// The signal_std that the posterior mean implies: its norm in the kernel's space, over the root
  /// of its degrees of freedom (MacKay 1992).
  double implied_signal_std;
  /// (2, n): each target less its prediction from all the others, then the variance of that.
  Array leave_one_out;
};

/// One output's log marginal likelihood, or variational bound, as a function of its length scales
/// and noise_std / signal_std. The best prior mean has a closed form. So has the best signal_std,
/// unless the targets have extra noise.
///
/// An exact one holds an n x n array; a sparse one takes O(n m^2) time and O(n D + m^2) memory.
/// It has one owner.
class GpLikelihood {
 public:
  /// What the closed forms are held to. The ratio that is evaluated must allow both deviations.
  struct Limits {
    Interval prior_mean, signal_std, noise_std;
  };

  struct Query {
    ArrayView lengthscales;
    double noise_ratio;
    /// Read only if the targets have extra noise, and then held to the limits.
    double signal_std = 1;
    /// (m, D), for a sparse kind.
    ArrayView inducing_inputs = {};
    /// The variational kind takes half as long again for `leave_one_out`, so it may leave that
    /// empty unless this is set.
    bool leave_one_out = false;
  };

  /// Copies the inputs (n, D), the targets (n,) and, if given, their extra noise variances (n,).
  GpLikelihood(const ArrayView& inputs, const ArrayView& targets, const ArrayView& extra_noise_var,
               GpKind kind, Limits limits);
  ~GpLikelihood();

  /// The result does not depend on `threads`.
  LikelihoodValue evaluate(const Query& query, int threads = 1);

 private:
  struct Problem;
  std::unique_ptr<Problem> problem_;
};

}  // namespace gaussprop
