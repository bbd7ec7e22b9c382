#include "gaussprop/gp_predict.hpp"

#include <algorithm>
#include <vector>

#include "base/arena.hpp"
#include "base/checks.hpp"
#include "base/denormals.hpp"
#include "base/interrupt.hpp"
#include "base/parallel.hpp"
#include "base/small.hpp"
#include "gp/variance.hpp"
#include "simd/rbf.hpp"

namespace gaussprop {
namespace {

using small::Mat;

/// Points that share one pass over a factor.
constexpr Index kBlock = 32;

/// One thread's scratch. Matrices have a row for each point of a block.
struct Scratch {
  double *x, *kernel, *solved, *spare, *sums;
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
  simd::kernels<simd::Rbf>().sum_gaps(
      {scratch.x, task.used, D, stride}, {output.points->data(), weights.cols(), D, weights.cols()},
      {weights.data(), task.used, weights.cols(), stride}, {sums.data(), task.used, D, stride});
  for (Index k = 0; k < task.used; ++k) {
    small::Vec(out + (k * task.model.E + task.output) * D, D) =
        factor * sums.row(k).transpose().cwiseProduct(output.inverse_lengthscales.cwiseAbs2());
  }
}

void predict_block(const Task& task, bool noise, const Scratch& scratch, PredictionView out) {
  const FlushDenormals flush;
  const gp::Model& model = task.model;
  const gp::Output& output = model.outputs[task.output];
  const Index count = model.count, D = model.D, used = task.used, stride = simd::padded(used);
  const double signal = model.parameters.signal_std[task.output];
  const double noise_std = noise ? model.parameters.noise_std[task.output] : 0;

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
  const gp::Columns columns{scratch.solved, scratch.spare, used, stride};
  if (output.factor.data()) {
    solved = kernel;
    gp::whiten(output, count, columns, [&](double sign, const double* z) {
      variance -= sign * small::ConstMat(z, stride, count).rowwise().squaredNorm();
    });
  }
  for (Index k = 0; k < used; ++k) {
    const Index at = k * model.E + task.output;
    out.mean[at] = model.parameters.prior_mean[task.output] + signal * mean[k];
    // Only rounding can take it below zero: worse models are refused when they are built.
    out.variance[at] = signal * signal * std::max(variance[k], 0.0) + noise_std * noise_std;
  }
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

}  // namespace

Shape prediction_shape(const GaussianProcess& model, const ArrayView& x) {
  return leading_axes("x", x, {model.inputs()}, model.inputs());
}

void predict(const GaussianProcess& process, const ArrayView& x, bool noise, PredictionView out) {
  const gp::Model& model = process.model();
  const Index points = prediction_shape(process, x).size(), D = model.D, E = model.E;
  require_finite("x", x);
  const Index blocks = (points + kBlock - 1) / kBlock;
  const Index stride = std::min(simd::padded(points), kBlock);
  const double work = 0.5 * simd::padded(points) * E * model.count * (model.count + 4 * D + 40);
  const int threads = work < 5e5 ? 1 : static_cast<int>(std::min<Index>(max_threads(), blocks * E));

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
    predict_block({model, task / blocks, x.data + first * D, std::min(kBlock, points - first)},
                  noise, scratches[thread], part);
  });
}

}  // namespace gaussprop
