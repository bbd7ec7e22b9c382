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

using small::Mat, small::Vec;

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

/// The prediction of output e at `used` of the points, from the one numbered `first`.
struct Task {
  const gp::Model& model;
  Index e, first, used;
  /// Those points, row-major.
  const double* x;
  bool noise;
  const Scratch& scratch;
  PredictionView out;
  const gp::Output& output = model.outputs[e];
  const Index count = model.count_of(output), D = model.D;
  const double signal = model.parameters.signal_std[e];

  /// Where point k's mean and variance go.
  Index place(Index k) const { return (first + k) * model.E + e; }

  /// From the mean and variance with signal_std = 1.
  void write_moments(Index k, double mean, double variance) const {
    const double noise_std = noise ? model.parameters.noise_std[e] : 0;
    out.mean[place(k)] = model.parameters.prior_mean[e] + signal * mean;
    // Only rounding can take it below zero: worse models are refused when they are built.
    out.variance[place(k)] = signal * signal * std::max(variance, 0.0) + noise_std * noise_std;
  }

  /// Sets the sum over the model's points of weights (points - x) / lengthscales^2, times `factor`.
  void write_slopes(const Mat& weights, double factor, double* slopes) const {
    const Index stride = weights.rows();
    Mat sums(scratch.sums, stride, D);
    simd::kernels<simd::Rbf>().sum_differences(
        {scratch.x, used, D, stride}, {output.points->data(), count, D, model.count},
        {weights.data(), used, count, stride}, {sums.data(), used, D, stride});
    for (Index k = 0; k < used; ++k) {
      Vec(slopes + place(k) * D, D) =
          factor * sums.row(k).transpose().cwiseProduct(output.inverse_lengthscales.cwiseAbs2());
    }
  }

  void predict_block() const {
    const Index stride = simd::padded(used);
    Mat block(scratch.x, stride, D), kernel(scratch.kernel, stride, count);
    Mat solved(scratch.solved, stride, count);
    block.setZero();
    block.topRows(used) = Eigen::Map<const RowMatrix>(x, used, D);
    simd::kernels<simd::Rbf>().matrix(
        {block.data(), stride, D, stride}, {output.points->data(), count, D, model.count},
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
    for (Index k = 0; k < used; ++k) write_moments(k, mean[k], variance[k]);
    if (!out.mean_wrt_x) return;

    if (output.factor.data()) {
      gp::unwhiten(output, count, columns);
      solved.array() *= kernel.array();
    } else {
      solved.setZero();
    }
    write_slopes(solved, -2 * signal * signal, out.variance_wrt_x);
    kernel.array().rowwise() *= output.beta.head(count).transpose().array();
    write_slopes(kernel, signal, out.mean_wrt_x);
  }

  /// As predict_block for a lone point, with vectors along the model's points instead.
  void predict_point() const {
    const auto points = small::ConstMat(output.points->data(), model.count, D).topRows(count);
    const auto beta = output.beta.head(count);
    const gp::Columns column{scratch.solved, scratch.corrected, 1, 1};
    Vec kernel(scratch.kernel, count), solved(scratch.solved, count);
    simd::kernels<simd::Rbf>().matrix({points.data(), count, D, model.count}, {x, 1, D, 1},
                                      output.inverse_lengthscales.data(),
                                      {kernel.data(), count, 1, count});
    solved = kernel;
    double variance = 0;
    if (!output.factor.data()) {
      solved.setZero();
    } else if (model.E == 1 && count >= kSharedSolve && !output.correction.data()) {
      solve_in_blocks(output.factor.data(), count, solved.data());
      variance = 1 - solved.squaredNorm();
    } else {
      variance = 1 - gp::whitened_square(output, count, column);
    }
    write_moments(0, kernel.dot(beta), variance);
    if (!out.mean_wrt_x) return;

    if (output.factor.data()) gp::unwhiten(output, count, column);
    for (Index d = 0; d < D; ++d) {
      const double scale = output.inverse_lengthscales[d];
      const auto slopes = (points.col(d).array() - x[d]) * kernel.array() * scale;
      out.mean_wrt_x[e * D + d] = signal * scale * (slopes * beta.array()).sum();
      out.variance_wrt_x[e * D + d] =
          -2 * signal * signal * scale * (slopes * solved.array()).sum();
    }
  }
};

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
  parallel_for(blocks * E, threads, [&](Index at, int thread) {
    if (blocks > 1) check_interrupt();
    const FlushDenormals flush;
    const Index first = at % blocks * kBlock, used = std::min(kBlock, points - first);
    const Task task{model, at / blocks,       first, used, x.data + first * D,
                    noise, scratches[thread], out};
    points == 1 ? task.predict_point() : task.predict_block();
  });
}

}  // namespace gaussprop
