#include "switching/sites.hpp"

#include "base/checks.hpp"
#include "platform/interrupt.hpp"
#include "platform/parallel.hpp"
#include "switching/covariance.hpp"

namespace gaussprop::switching {
namespace {

using dense::plain;
using dense::transposed;

/// A new level is this share above its first frame's precision, and serves frames down to the
/// second share below it. Wider levels are fewer, but slow the chains.
constexpr double kHeadroom = 0.03, kWidestSlack = 0.25;

auto diagonal(Matrix& block) {
  const Index stride = block.cols() == 1 ? 1 : block.rows() + 1;
  return Eigen::Map<Vector, 0, Eigen::InnerStride<>>(block.data(), block.rows(),
                                                     Eigen::InnerStride<>(stride));
}

Matrix inverse_factor(Matrix matrix) {
  if (!dense::cholesky(matrix)) refuse_scale();
  return inverse_of_root(matrix);
}

}  // namespace

Sites::Sites(const Split& split, Observed observed, bool cold, int threads)
    : split_(split),
      observed_(std::move(observed)),
      whitening_(split.parameters.noise_autocorrelation, observed_),
      bands_(split, whitening_, static_cast<Index>(observed_.size())),
      states_(split.parameters.states + cold),
      faint_(0.05 / static_cast<double>(split.spread.size()) * split.spread.cwiseInverse()),
      sites_(observed_.size()) {
  // Chains that draw labels alone read no table.
  if (split.tied && !cold) return;
  const Index T = static_cast<Index>(sites_.size());
  // The middle is the most typical frame, and so gets the closest level.
  for (Index i = 0; i < T; ++i) {
    check_interrupt();
    const Index t = (T / 2 + i) % T;
    const bool same = i > 0 && t > 0 && bands_.couplings()[t] == bands_.couplings()[t - 1];
    sites_[t] = same ? sites_[t - 1] : place(bands_.precision(t));
  }
  parallel_for(static_cast<Index>(levels_.size()), threads,
               [&](Index i, int) { tabulate(levels_[i]); });
}

simd::Site Sites::place(const Matrix& precision) {
  const Index D = precision.rows();
  Stack& slack = slacks_.emplace_back(1, D, split_.block_columns());
  auto root = slack[0].leftCols(precision.cols());
  const auto site = [&](const Level& level) -> simd::Site {
    return {slack.data(), level.variance.data(), level.tables.data(), level.log_scales.data()};
  };
  for (const Level& level : levels_) {
    if (find_slack(level, precision, root)) return site(level);
  }

  const Index tables = 3 * states_ * static_cast<Index>(levels_.size() + 1);
  require_memory(sizeof(double) * static_cast<double>(tables * D * simd::padded(D)),
                 "the posterior", "use fewer features or states");
  Level& level =
      levels_.emplace_back(Level{(1 + kHeadroom) * precision, Stack(1, D, split_.block_columns()),
                                 Stack(3 * states_, D, D), std::vector<double>(states_)});
  diagonal(level.precision) += faint_;
  if (!find_slack(level, precision, root)) refuse_scale();
  return site(level);
}

bool Sites::find_slack(const Level& level, const Matrix& precision, dense::Ref slack) const {
  for (Index d = 0; d < precision.rows(); ++d) {
    const Index e = split_.mixing ? d : 0;
    const double gap = level.precision(d, e) - precision(d, e);
    if (!(gap >= 0 && gap <= kWidestSlack * precision(d, e) + 4 * faint_[d])) return false;
  }
  if (!split_.mixing) {
    slack = (level.precision - precision).cwiseSqrt();
    return true;
  }
  slack = (level.precision - precision).triangularView<Eigen::Lower>();
  return dense::cholesky(slack);
}

void Sites::tabulate(Level& level) const {
  const Index D = level.precision.rows();
  const Matrix a = split_.mixing ? level.precision : Matrix(level.precision.col(0).asDiagonal());
  const Matrix half = inverse_factor(a), variance = dense::product(half, transposed, half, plain);
  if (split_.mixing) {
    level.variance[0].leftCols(D) = variance;
  } else {
    level.variance[0] = variance.diagonal();
  }
  for (Index k = 0; k < states_; ++k) {
    check_interrupt();
    auto M = level.tables[3 * k], G = level.tables[3 * k + 1], U = level.tables[3 * k + 2];
    M = inverse_factor(variance + split_.excess[k]);
    level.log_scales[k] = M.diagonal().array().log().sum();
    const Matrix pull = dense::product(split_.roots[k], plain, a, plain);
    Matrix total = Matrix::Identity(D, D);
    dense::add_product(1, pull, plain, split_.roots[k], plain, total);
    U = inverse_factor(std::move(total)).transpose();
    dense::add_product(1, U, plain, dense::product(U, transposed, pull, plain), plain, G);
  }
}

}  // namespace gaussprop::switching
