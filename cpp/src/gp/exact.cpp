#include "gp/exact.hpp"

#include <algorithm>
#include <cmath>

#include "gaussprop/gp_likelihood.hpp"
#include "platform/interrupt.hpp"
#include "platform/parallel.hpp"

namespace gaussprop::gp {
namespace {

/// Past this many points, filling the kernel matrix takes long enough to check for an interrupt.
constexpr Index kLongFill = 2000;
/// Fewer points than this are factorised before another thread would have woken.
constexpr Index kThreadedPoints = 32;
/// The largest rounding error in a sum over beta beta', as a share of the prior variance.
constexpr double kLargestMeanRounding = 1e-3;

void condition_output(Model& model, Index e, int threads) {
  const GpParameters& parameters = model.parameters;
  const Index n = parameters.inputs.shape[0];
  const bool has_variance = model.kind == GpKind::exact;
  Output& output = model.outputs[e];

  Matrix storage(model.count, n);
  auto a = storage.topRows(n);
  double inverse_trace = kInfinity;
  if (factorise_kernel_matrix(*output.points, output.inverse_lengthscales,
                              scaled_noise(parameters, e), a, threads)) {
    const auto lower = a.triangularView<Eigen::Lower>();
    auto beta = output.beta.head(n);
    beta = lower.solve(scaled_targets(parameters, e));
    model.log_likelihood[e] =
        log_density(a, beta.squaredNorm()) - n * std::log(parameters.signal_std[e]);
    lower.transpose().solveInPlace(beta);
    if (has_variance) output.factor.set_factor(a);
    dense::invert_from_cholesky(a, threads);
    inverse_trace = a.trace();
  }
  check_conditioning(parameters, e, inverse_trace, output.beta.squaredNorm()).require();
  measure_mean(model, e);
  output.inverse_trace = inverse_trace;
  if (has_variance) output.pair_weights.set_pair_weights(output.beta.data(), a);
}

}  // namespace

bool factorise_kernel_matrix(const Matrix& points, const Vector& inverse_lengthscales,
                             const Vector& noise, dense::Ref a, int threads) {
  constexpr Index kColumns = 2 * simd::kPanel;
  const Index n = a.cols(), D = points.cols();
  for (Index first = 0; first < n; first += kColumns) {
    if (n > kLongFill) check_interrupt();
    const Index cols = std::min(kColumns, n - first);
    simd::kernels<simd::Rbf>().matrix({&points(first, 0), n - first, D, points.rows()},
                                      {&points(first, 0), cols, D, points.rows()},
                                      inverse_lengthscales.data(),
                                      {&a(first, first), n - first, cols, a.outerStride()});
  }
  a.diagonal() += noise;
  return dense::cholesky(a, threads);
}

double log_density(const dense::ConstRef& factor, double quadratic) noexcept {
  return -0.5 * (quadratic + factor.rows() * kLogTwoPi) - factor.diagonal().array().log().sum();
}

Status check_conditioning(const GpParameters& parameters, Index output, double inverse_trace,
                          double beta_squared) noexcept {
  const double signal = parameters.signal_std[output], noise = parameters.noise_std[output];
  if (!(inverse_trace <= kLargestInverseTrace)) {
    // The trace is at most n / noise^2.
    const double enough =
        kAdviceMargin * signal * std::sqrt(parameters.inputs.shape[0] / kLargestInverseTrace);
    return Status::invalid(
        "the kernel matrix of output %td is singular to working precision: noise_std (%g) is too "
        "small for inputs this close together; use at least %.2g",
        output, noise, enough);
  }
  if (!(kEpsilon * beta_squared <= kLargestMeanRounding)) {
    return Status::invalid(
        "the targets of output %td are far noisier than noise_std (%g) allows, or far larger than "
        "signal_std (%g) allows around prior_mean, so its variance would be lost in rounding",
        output, noise, signal);
  }
  return {};
}

void condition_exactly(Model& model) {
  const Index n = model.parameters.inputs.shape[0];
  const int threads = n < kThreadedPoints ? 1 : max_threads();
  require_exact_memory(n, model.kind == GpKind::exact ? model.E : 0,
                       static_cast<int>(std::min<Index>(threads, model.E)));
  use_inputs_as_points(model);
  // A lone output runs on this thread, and shares out its rows.
  parallel_for(model.E, threads,
               [&](Index e, int) { condition_output(model, e, model.E == 1 ? threads : 1); });
}

}  // namespace gaussprop::gp
