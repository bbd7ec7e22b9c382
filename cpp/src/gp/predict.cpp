#include "gaussprop/gp_predict.hpp"

#include <algorithm>
#include <vector>

#include "base/arena.hpp"
#include "base/checks.hpp"
#include "gp/kernels/rbf.hpp"
#include "gp/variance.hpp"
#include "linalg/small.hpp"
#include "platform/denormals.hpp"
#include "platform/interrupt.hpp"
#include "platform/parallel.hpp"
#include "platform/signal.hpp"

namespace gaussprop {
namespace {

using small::Mat;
using small::Vec;

/// Points that share one pass over a factor.
constexpr Index kBlock = 32;

/// From this many of the model's points, threads share the solve for a lone point and output.
constexpr Index kSharedSolve = 768;

/// In multiply-adds: the least work that is worth waking a thread, and that of two exponentials.
constexpr double kThreadWork = 5e5, kExpWork = 40;

/// One thread's scratch. Matrices have a row for each point of a block.
struct Scratch {
  double *x, *kernel, *solved, *corrected, *sums;
};

struct Task {
  const gp::Model& model;
  Index output;
  /// Row-major, and how many.
  const double* x;
  Index used;
};

/// Sets the sum over the model's points of weights (points - x) / lengthscales^2, times `factor`.
void write_slopes(const Task& task, const Mat& weights, const Scratch& scratch, double factor,
                  double* out) {
  const gp::Output& output = task.model.outputs[task.output];
  const Index D = task.model.D, stride = weights.rows();
  Mat sums(scratch.sums, stride, D);
  simd::kernels<simd::Rbf>().sum_differences(
      {scratch.x, task.used, D, stride}, {output.points->data(), weights.cols(), D, weights.cols()},
      {weights.data(), task.used, weights.cols(), stride}, {sums.data(), task.used, D, stride});
  for (Index k = 0; k < task.used; ++k) {
    Vec(out + (k * task.model.E + task.output) * D, D) =
        factor * sums.row(k).transpose().cwiseProduct(output.inverse_lengthscales.cwiseAbs2());
  }
}

/// From the mean and variance with signal_std = 1.
void write_moments(const Task& task, Index point, double mean, double variance, bool noise,
                   PredictionView out) {
  const GpParameters& parameters = task.model.parameters;
  const double signal = parameters.signal_std[task.output];
  const double noise_std = noise ? parameters.noise_std[task.output] : 0;
  const Index at = point * task.model.E + task.output;
  out.mean[at] = parameters.prior_mean[task.output] + signal * mean;
  // Only rounding can take it below zero: worse models are refused when they are built.
  out.variance[at] = signal * signal * std::max(variance, 0.0) + noise_std * noise_std;
}

void predict_block(const Task& task, bool noise, const Scratch& scratch, PredictionView out) {
  const FlushDenormals flush;
  const gp::Model& model = task.model;
  const gp::Output& output = model.outputs[task.output];
  const Index count = model.count, D = model.D, used = task.used, stride = simd::padded(used);
  const double signal = model.parameters.signal_std[task.output];

  Mat x(scratch.x, stride, D), kernel(scratch.kernel, stride, count);
  Mat solved(scratch.solved, stride, count);
  x.setZero();
  x.topRows(used) = Eigen::Map<const RowMatrix>(task.x, used, D);
  simd::kernels<simd::Rbf>().matrix(
      {x.data(), stride, D, stride}, {output.points->data(), count, D, count},
      output.inverse_lengthscales.data(), {kernel.data(), stride, count, stride});
  Eigen::Matrix<double, Eigen::Dynamic, 1, 0, kBlock> mean(stride), variance(stride);
  mean.noalias() = kernel * output.beta.head(count);
  variance.setConstant(output.factor.data() ? 1 : 0);
  const gp::Columns columns{scratch.solved, scratch.corrected, used, stride};
  if (output.factor.data()) {
    solved = kernel;
    gp::whiten(output, count, columns, [&](double sign, const double* z) {
      variance -= sign * small::ConstMat(z, stride, count).rowwise().squaredNorm();
    });
  }
  for (Index k = 0; k < used; ++k) write_moments(task, k, mean[k], variance[k], noise, out);
  if (!out.mean_wrt_x) return;

  if (output.factor.data()) {
    gp::unwhiten(output, count, columns);
    solved.array() *= kernel.array();
  } else {
    solved.setZero();
  }
  write_slopes(task, solved, scratch, -2 * signal * signal, out.variance_wrt_x);
  kernel.array().rowwise() *= output.beta.head(count).transpose().array();
  write_slopes(task, kernel, scratch, signal, out.mean_wrt_x);
}

/// z = L^-1 z, in blocks of rows. A thread starts on its block's early columns while another
/// finishes the block before, so that all of them read the factor at once.
void solve_in_blocks(const double* factor, Index count, double* z) {
  constexpr Index kRows = 64;
  const auto solve_part = simd::kernels<simd::Triangles>().solve_part;
  const Index blocks = (count + kRows - 1) / kRows;
  std::vector<Signal> solved(blocks);
  parallel_for(blocks, max_threads(), [&](Index block, int) {
    const FlushDenormals flush;
    const Index first = block * kRows, last = std::min(first + kRows, count);
    const Index early = std::max<Index>(first - kRows, 0);
    if (block >= 2) solved[block - 2].wait();
    solve_part(factor, first, last, 0, early, z);
    if (block >= 1) solved[block - 1].wait();
    solve_part(factor, first, last, early, last, z);
    solved[block].raise();
  });
}

/// As predict_block for a lone point, with vectors along the model's points instead.
void predict_point(const Task& task, bool noise, const Scratch& scratch, PredictionView out) {
  const FlushDenormals flush;
  const gp::Model& model = task.model;
  const gp::Output& output = model.outputs[task.output];
  const Index count = model.count, D = model.D;
  const small::ConstMat points(output.points->data(), count, D);
  const auto beta = output.beta.head(count);
  const gp::Columns column{scratch.solved, scratch.corrected, 1, 1};
  Vec kernel(scratch.kernel, count), solved(scratch.solved, count);
  simd::kernels<simd::Rbf>().matrix({points.data(), count, D, count}, {task.x, 1, D, 1},
                                    output.inverse_lengthscales.data(),
                                    {kernel.data(), count, 1, count});
  solved = kernel;
  double variance = 1;
  if (!output.factor.data()) {
    variance = 0;
    solved.setZero();
  } else if (model.E == 1 && count >= kSharedSolve && !output.correction.data()) {
    solve_in_blocks(output.factor.data(), count, solved.data());
    variance -= solved.squaredNorm();
  } else {
    variance -= gp::whitened_square(output, count, column);
  }
  write_moments(task, 0, kernel.dot(beta), variance, noise, out);
  if (!out.mean_wrt_x) return;

  if (output.factor.data()) gp::unwhiten(output, count, column);
  const double signal = model.parameters.signal_std[task.output];
  for (Index d = 0; d < D; ++d) {
    const double scale = output.inverse_lengthscales[d];
    const auto slopes = (points.col(d).array() - task.x[d]) * kernel.array() * scale;
    out.mean_wrt_x[task.output * D + d] = signal * scale * (slopes * beta.array()).sum();
    out.variance_wrt_x[task.output * D + d] =
        -2 * signal * signal * scale * (slopes * solved.array()).sum();
  }
}

}  // namespace

Shape prediction_shape(const GaussianProcess& model, const ArrayView& x) {
  return leading_axes("x", x, {model.inputs()}, model.inputs());
}

void predict(const GaussianProcess& process, const ArrayView& x, bool noise, PredictionView out) {
  const gp::Model& model = process.model();
  const Index points = prediction_shape(process, x).size(), D = model.D, E = model.E;
  require_finite("x", x);
  const Index blocks = (points + kBlock - 1) / kBlock;
  const Index stride = points == 1 ? 1 : std::min(simd::padded(points), kBlock);
  const double work =
      0.5 * simd::padded(points) * E * model.count * (model.count + 4 * D + kExpWork);
  const int threads =
      work < kThreadWork ? 1 : static_cast<int>(std::min<Index>(max_threads(), blocks * E));

  std::vector<Scratch> scratches(threads);
  const Buffer memory = Arena::allocate([&](Arena& arena) {
    const Index size = stride * model.count;
    for (Scratch& scratch : scratches) {
      scratch = {arena.take(stride * D), arena.take(size), arena.take(size),
                 arena.take(model.outputs[0].correction.data() ? size : 0), arena.take(stride * D)};
    }
  });
  parallel_for(blocks * E, threads, [&](Index task, int thread) {
    if (blocks > 1) check_interrupt();
    const Index first = task % blocks * kBlock;
    PredictionView part{out.mean + first * E, out.variance + first * E};
    if (out.mean_wrt_x) {
      part.mean_wrt_x = out.mean_wrt_x + first * E * D;
      part.variance_wrt_x = out.variance_wrt_x + first * E * D;
    }
    (points == 1 ? predict_point : predict_block)(
        {model, task / blocks, x.data + first * D, std::min(kBlock, points - first)}, noise,
        scratches[thread], part);
  });
}

}  // namespace gaussprop
