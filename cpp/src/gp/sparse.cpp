#include "gp/sparse.hpp"

#include <algorithm>
#include <cmath>

#include "base/checks.hpp"
#include "gaussprop/gp_likelihood.hpp"
#include "gp/exact.hpp"
#include "platform/interrupt.hpp"
#include "platform/parallel.hpp"

namespace gaussprop::gp {

using dense::plain, dense::transposed;

/// A segment's m x m sum costs a pass to add up, which takes this many blocks to repay. The sums
/// must stay small beside the rest of the memory, and more of them than cores gain nothing.
constexpr Index kSegmentBlocks = 4, kMostSumEntries = 1 << 23, kMostSegments = 16;
/// In multiply-adds: the least work that is worth waking a thread, and that of one kernel.
constexpr double kThreadWork = 1e6, kKernelWork = 30;

bool Projection::factorise(Index m, double inducing_noise) {
  Matrix storage = Matrix::Zero(inducing.rows(), m);
  const bool definite = factorise_kernel_matrix(
      inducing, inverse_lengthscales, Vector::Constant(m, inducing_noise), storage.topRows(m));
  factor = storage.topRows(m);
  return definite;
}

Index Projection::segments() const {
  const Index repaid = noise.size() / (kSegmentBlocks * kRows);
  return std::clamp<Index>(std::min(repaid, kMostSumEntries / factor.size()), 1, kMostSegments);
}

void Projection::project(Index first, Block& block) const {
  const Index m = factor.cols(), D = points.cols(), used = std::min(kRows, noise.size() - first);
  check_interrupt();
  block.first = first;
  block.used = used;
  simd::kernels<simd::Rbf>().matrix({&points(first, 0), used, D, points.rows()},
                                    {inducing.data(), m, D, inducing.rows()},
                                    inverse_lengthscales.data(), {block.v.data(), used, m, kRows});
  auto v = block.v.topLeftCorner(used, m);
  dense::solve_right(factor, transposed, v);
  // The inducing noise keeps this above zero, but for rounding.
  block.unexplained = (1 - v.rowwise().squaredNorm().array()).max(0.0);
  block.lambda = noise.segment(first, used);
  if (kind == GpKind::fitc) block.lambda += block.unexplained;
}

void Projection::unwhiten(dense::Ref w) const {
  dense::solve_right(factor, plain, w);
  dense::solve(factor, transposed, w);
  // The errors of the two solves cancel in k' W k only over the whole matrix, not in one triangle.
  w = (0.5 * (w + w.transpose())).eval();
}

bool SparseSummary::compute(const Projection& projection, const dense::ConstRef& y, int threads) {
  const Index m = projection.factor.cols(), columns = y.cols(), size = m + columns;
  struct Sums {
    Matrix gram;
    double log_det = 0, penalty = 0;
  };
  std::vector<Sums> sums(projection.segments());
  parallel_for(projection.segments(), threads, [&](Index segment, int) {
    Sums& own = sums[segment];
    own.gram.setZero(size, size);
    projection.for_each_block(segment, columns, [&](Projection::Block& block) {
      auto rows = block.v.topRows(block.used);
      rows.rightCols(columns) = y.middleRows(block.first, block.used);
      rows.array().colwise() *= block.lambda.rsqrt().eval();
      dense::add_square(1, rows, transposed, own.gram);
      own.log_det += block.lambda.log().sum();
      own.penalty += (block.unexplained / block.lambda).sum();
    });
  });
  Sums& total = sums[0];
  for (std::size_t segment = 1; segment < sums.size(); ++segment) {
    total.gram += sums[segment].gram;
    total.log_det += sums[segment].log_det;
    total.penalty += sums[segment].penalty;
  }
  gram = total.gram.topLeftCorner(m, m);
  correction = gram + Matrix::Identity(m, m);
  if (!dense::cholesky(correction)) return false;
  whitened = total.gram.bottomLeftCorner(columns, m).transpose();
  dense::solve(correction, plain, whitened);
  quadratic = total.gram.bottomRightCorner(columns, columns);
  dense::add_square(-1, whitened, transposed, quadratic);
  log_det = total.log_det + 2 * correction.diagonal().array().log().sum();
  penalty = projection.kind == GpKind::variational ? total.penalty : 0;
  return true;
}

Matrix SparseSummary::explained() const {
  Matrix inverse = correction;
  dense::invert_from_cholesky(inverse);
  return Matrix::Identity(inverse.rows(), inverse.cols()) -
         Matrix(inverse.selfadjointView<Eigen::Lower>());
}

namespace {

/// The inducing inputs of one output. Where each output has its own set, those that need fewer fill
/// theirs with repeats of the last, which do not count.
Index own_points(const Array& inducing, Index e) {
  if (inducing.shape.rank() == 2) return inducing.shape[0];
  const Index D = inducing.shape[2];
  Index m = inducing.shape[1];
  const Eigen::Map<const RowMatrix> points(inducing.data() + e * m * D, m, D);
  while (m > 1 && points.row(m - 1) == points.row(m - 2)) --m;
  return m;
}

void condition_output(Model& model, const Matrix& points, Index e, int threads) {
  const GpParameters& parameters = model.parameters;
  const Index n = parameters.inputs.shape[0];
  const double signal = parameters.signal_std[e];
  Output& output = model.outputs[e];
  const Index m = output.own_points = own_points(parameters.inducing_inputs, e);
  const Vector noise = scaled_noise(parameters, e);
  Projection projection{model.kind, points, *output.points, output.inverse_lengthscales, noise};

  double inverse_trace = kInfinity;
  if (projection.factorise(m, parameters.inducing_noise_var[e] / signal / signal)) {
    Matrix inverse = projection.factor;
    dense::invert_from_cholesky(inverse);
    inverse_trace = inverse.trace();
  }
  if (!(inverse_trace <= kLargestInverseTrace)) {
    refuse(
        "the kernel matrix of the inducing inputs of output %td is singular to working precision: "
        "inducing_noise_var (%g) is too small for inputs this close together; use at least %.2g",
        e, parameters.inducing_noise_var[e],
        kAdviceMargin * signal * signal * m / kLargestInverseTrace);
  }
  SparseSummary summary;
  if (!summary.compute(projection, scaled_targets(parameters, e), threads)) {
    check_conditioning(parameters, e, kInfinity, 0).raise();
  }
  auto beta = output.beta.head(m);
  beta = summary.whitened;
  dense::solve(summary.correction, transposed, beta);
  output.squared_norm = beta.squaredNorm();
  dense::solve(projection.factor, transposed, beta);
  output.beta_squared = beta.squaredNorm();
  output.inverse_trace = inverse_trace;
  check_conditioning(parameters, e, 0, output.beta_squared).require();
  model.log_likelihood[e] =
      -0.5 * (summary.quadratic(0, 0) + summary.log_det + summary.penalty + n * kLogTwoPi) -
      n * std::log(signal);

  Matrix w = summary.explained();
  projection.unwhiten(w);
  for (Triangle* each : {&output.factor, &output.correction, &output.pair_weights}) {
    each->set_zero(model.filled);
  }
  output.factor.set_factor(projection.factor);
  output.correction.set_factor(summary.correction);
  output.pair_weights.set_pair_weights(output.beta.data(), w);
}

}  // namespace

void condition_sparsely(Model& model) {
  const Array& inducing = model.parameters.inducing_inputs;
  const Index n = model.parameters.inputs.shape[0], D = model.D, E = model.E;
  const Index m = inducing.shape[inducing.shape.rank() - 2];
  const int threads = (m + kKernelWork) * E * (n + m) * m < kThreadWork ? 1 : max_threads();
  require_sparse_memory(m, E, static_cast<int>(std::min<Index>(threads, E)));
  use_inducing_inputs_as_points(model);
  const Matrix points = pad_points(model.parameters.inputs.data(), n, D);
  // Threads take outputs if there are enough to go round, and otherwise share each one's rows.
  const bool by_output = E >= threads;
  parallel_for(E, by_output ? threads : 1,
               [&](Index e, int) { condition_output(model, points, e, by_output ? 1 : threads); });
}

}  // namespace gaussprop::gp

std::vector<gaussprop::Index> gaussprop::points_per_output(const GaussianProcess& process) {
  const gp::Model& model = process.model();
  std::vector<Index> counts;
  for (const gp::Output& output : model.outputs) counts.push_back(model.filled_of(output));
  return counts;
}
