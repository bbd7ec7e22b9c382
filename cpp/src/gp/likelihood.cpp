#include <algorithm>
#include <cmath>
#include <limits>

#include "base/checks.hpp"
#include "gaussprop/gp_likelihood.hpp"
#include "gp/exact.hpp"
#include "gp/kernels/rbf.hpp"
#include "gp/parameters.hpp"
#include "gp/sparse.hpp"
#include "platform/parallel.hpp"

// The targets have covariance signal_std^2 C, and r = noise_std / signal_std. With
// alpha = C^-1 (y - prior_mean) / signal_std, the derivative of the log density by C is G / 2, for
// G = alpha alpha' - C^-1. The other symbols are those of gp/sparse.hpp.
namespace gaussprop {
namespace {

using dense::plain;
using dense::transposed;
using gp::Projection;

/// The gradient of a weighted sum of kernels between points a and b.
struct KernelGradient {
  KernelGradient(Index b_count, Index D)
      : gaps(Matrix::Zero(b_count, D)), squares(Vector::Zero(D)) {}

  /// Adds the terms of the rows of `a` from first_a and those of `b` from first_b. Destroys the
  /// weights, whose columns need room for whole panels.
  void add(const Matrix& a, Index first_a, const Matrix& b, Index first_b, const Vector& scale,
           dense::Ref weights) {
    const Index D = a.cols();
    simd::kernels<simd::Rbf>().add_difference_moments(
        {&a(first_a, 0), weights.rows(), D, a.rows()},
        {&b(first_b, 0), weights.cols(), D, b.rows()}, scale.data(),
        {weights.data(), weights.rows(), weights.cols(), weights.outerStride()},
        {&gaps(first_b, 0), weights.cols(), D, gaps.rows()}, squares.data());
  }

  /// Over the squared length scales, these are the derivatives by b and by their logs.
  Matrix gaps;
  Vector squares;
};

}  // namespace

struct GpLikelihood::Problem {
  GpKind kind;
  Limits limits;
  Index n, D;
  Matrix points;
  /// The targets, and a column of ones.
  Matrix y;
  Matrix storage;

  /// Sets the value, prior mean and signal_std from Y' C^-1 Y and the terms that do not depend on
  /// them, and starts the gradient. Returns the weights of Y's columns in the scaled residual.
  Eigen::Vector2d profile(const Matrix& quadratic, double log_det, double ratio,
                          LikelihoodValue& out) const {
    const double yy = quadratic(0, 0), y1 = quadratic(1, 0), ones = quadratic(1, 1);
    const double mean = std::clamp(y1 / ones, limits.prior_mean.low, limits.prior_mean.high);
    const double misfit = std::max(yy - mean * (2 * y1 - mean * ones), 0.0);
    const double free =
        std::clamp(std::sqrt(misfit / n), limits.signal_std.low, limits.signal_std.high);
    const double signal =
        std::clamp(free, limits.noise_std.low / ratio, limits.noise_std.high / ratio);
    const double scaled = misfit / signal / signal;
    out.value = -0.5 * (scaled + log_det + n * gp::kLogTwoPi) - n * std::log(signal);
    out.prior_mean = mean;
    out.signal_std = signal;
    // Where noise_std is at a limit, signal_std moves against the ratio.
    out.gradient[D] = signal == free ? 0 : n - scaled;
    return {1 / signal, -mean / signal};
  }

  void exact(const Vector& scale, double ratio, int threads, LikelihoodValue& out) {
    gp::fill_kernel_matrix(points, scale, storage);
    auto a = storage.topRows(n);
    a.diagonal().array() += ratio * ratio;
    if (!dense::cholesky(a, threads)) return;
    const auto lower = a.triangularView<Eigen::Lower>();
    Matrix whitened = y;
    for (Index col = 0; col < 2; ++col) lower.solveInPlace(whitened.col(col));
    Vector alpha = whitened * profile(whitened.transpose().lazyProduct(whitened),
                                      2 * a.diagonal().array().log().sum(), ratio, out);
    lower.transpose().solveInPlace(alpha);
    dense::invert_from_cholesky(a, threads);
    out.gradient[D] += ratio * ratio * (alpha.squaredNorm() - a.trace());

    KernelGradient sums(n, D);
    for (Index first = 0; first < n; first += simd::kPanel) {
      auto g = a.block(first, first, n - first, std::min(simd::kPanel, n - first));
      g = alpha.tail(g.rows()).lazyProduct(alpha.segment(first, g.cols()).transpose()) - g;
      g.topRows(g.cols()).triangularView<Eigen::Upper>().setZero();
      sums.add(points, first, points, first, scale, g);
    }
    Eigen::Map<Vector>(out.gradient.data(), D) = sums.squares.cwiseProduct(scale.cwiseAbs2());
  }

  /// The derivative by Q = V V' is (G + diag(h)) / 2, where h is 1 / r^2 for the variational bound
  /// and -diag(G) for FITC. So that by K_fu is P L^-1, for P = (G + diag(h)) V, and that by K_uu is
  /// -L'^-1 V' P L^-1 / 2.
  void sparse(const Vector& scale, double ratio, const ArrayView& given, int threads,
              LikelihoodValue& out) const {
    const Index m = given.shape[0];
    const double variance = ratio * ratio;
    const Matrix inducing = gp::pad_points(given.data, m, D);
    const Vector noise = Vector::Constant(n, variance);
    Projection projection{kind, points, inducing, scale, noise};
    gp::SparseSummary summary;
    if (!projection.factorise(m, kInducingNoise) || !summary.compute(projection, y, threads))
      return;
    const Eigen::Vector2d mix =
        profile(summary.quadratic, summary.log_det + summary.penalty, ratio, out);

    // c = V' alpha, and beta = L'^-1 c.
    Vector c = summary.whitened * mix;
    dense::solve(summary.correction, transposed, c);
    const Matrix explained = summary.explained();
    // V times `map` gives all that is linear in a row of V: its share of the derivative by K_fu,
    // or V B^-1 for FITC; then its fitted value.
    Matrix map(m, m + 1);
    Vector beta = c;
    if (kind == GpKind::variational) {
      dense::solve(projection.factor, transposed, beta);
      map << explained / variance, c;
      dense::solve_right(projection.factor, plain, map.leftCols(m));
    } else {
      map << Matrix::Identity(m, m) - explained, c;
    }

    struct Sums {
      KernelGradient kernel;
      /// V' diag(h) V for FITC, and the trace of G.
      Matrix weighted;
      double trace;
    };
    const Index size = kind == GpKind::fitc ? m : 0;
    std::vector<Sums> sums(projection.segments(), {{m, D}, Matrix::Zero(size, size), 0});
    parallel_for(projection.segments(), threads, [&](Index segment, int) {
      Sums& own = sums[segment];
      Matrix mapped(Projection::kRows, m + 1);
      projection.for_each_block(segment, 0, [&](Projection::Block& block) {
        const auto v = block.v.topRows(block.used);
        auto p = mapped.topLeftCorner(block.used, m);
        mapped.setZero();
        dense::add_product(1, v, plain, map, plain, mapped.topRows(block.used));
        const Vector alpha =
            (y.middleRows(block.first, block.used) * mix - mapped.col(m).head(block.used)).array() /
            block.lambda;
        if (kind == GpKind::variational) {
          own.trace += alpha.squaredNorm();
          dense::add_product(1, alpha, plain, beta, transposed, p);
        } else {
          const Eigen::ArrayXd precision = block.lambda.inverse();
          const Vector g = alpha.array().square() - precision +
                           v.cwiseProduct(p).rowwise().sum().array() * precision.square();
          own.trace += g.sum();
          const Matrix scaled = g.asDiagonal() * v;
          dense::add_product(-1, v, transposed, scaled, plain, own.weighted);
          p = alpha.lazyProduct(c.transpose()) - precision.matrix().asDiagonal() * p - scaled;
          dense::solve_right(projection.factor, plain, p);
        }
        own.kernel.add(points, block.first, inducing, 0, scale, p);
      });
    });
    Sums& total = sums[0];
    for (std::size_t segment = 1; segment < sums.size(); ++segment) {
      total.kernel.gaps += sums[segment].kernel.gaps;
      total.kernel.squares += sums[segment].kernel.squares;
      total.weighted += sums[segment].weighted;
      total.trace += sums[segment].trace;
    }
    if (kind == GpKind::variational) {
      total.trace -= (n - explained.trace()) / variance;
      total.weighted = summary.gram.selfadjointView<Eigen::Lower>();
    }
    out.gradient[D] += variance * total.trace + summary.penalty;

    Matrix padded = Matrix::Zero(inducing.rows(), m);
    auto weights = padded.topRows(m);
    weights = explained - c.lazyProduct(c.transpose()) - total.weighted;
    dense::solve_right(projection.factor, plain, weights);
    dense::solve(projection.factor, transposed, weights);
    weights = (0.5 * (weights + weights.transpose())).eval();
    // An inducing point is on both sides of K_uu, so it counts twice as much as a length scale.
    KernelGradient among(m, D);
    among.add(inducing, 0, inducing, 0, scale, weights);
    Eigen::Map<Vector>(out.gradient.data(), D) =
        (total.kernel.squares + 0.5 * among.squares).cwiseProduct(scale.cwiseAbs2());
    out.wrt_inducing_inputs = Array({m, D});
    Eigen::Map<RowMatrix>(out.wrt_inducing_inputs.data(), m, D) =
        (total.kernel.gaps + among.gaps) * scale.cwiseAbs2().asDiagonal();
  }
};

GpLikelihood::GpLikelihood(const ArrayView& inputs, const ArrayView& targets, GpKind kind,
                           Limits limits) {
  const Shape sizes = check_gp_data(inputs, targets);
  const Index n = sizes[0], D = sizes[1];
  require_shape("targets", targets, {n}, "for one output");
  for (const Interval& range : {limits.prior_mean, limits.signal_std, limits.noise_std}) {
    if (!(range.low <= range.high)) Status::invalid("limits must have low <= high").raise();
  }
  problem_.reset(
      new Problem{kind, limits, n, D, gp::pad_points(inputs.data, n, D), Matrix::Ones(n, 2), {}});
  problem_->y.col(0) = Eigen::Map<const Vector>(targets.data, n);
  if (gp::is_sparse(kind)) return;
  require_exact_memory(n, 0, 1);
  problem_->storage.setZero(simd::padded(n), n);
}

GpLikelihood::~GpLikelihood() = default;

LikelihoodValue GpLikelihood::evaluate(const ArrayView& lengthscales, double noise_ratio,
                                       const ArrayView& inducing_inputs, int threads) {
  const Index D = problem_->D;
  require_shape("lengthscales", lengthscales, {D}, "to match inputs");
  require_positive("lengthscales", lengthscales);
  require_positive("noise_ratio", {&noise_ratio, {}});
  const Vector scale = Eigen::Map<const Vector>(lengthscales.data, D).cwiseInverse();
  LikelihoodValue out{-std::numeric_limits<double>::infinity(), 0, 0, Array(Shape{D + 1}), {}};
  threads = std::clamp(threads, 1, max_threads());
  if (gp::is_sparse(problem_->kind)) {
    const Array inducing = checked_inducing_inputs(inducing_inputs, D, 1);
    const Index m = inducing.shape.size() / D;
    require_sparse_memory(m, 0, 2);
    problem_->sparse(scale, noise_ratio, {inducing.data(), {m, D}}, threads, out);
  } else {
    problem_->exact(scale, noise_ratio, threads, out);
  }
  return out;
}

}  // namespace gaussprop
