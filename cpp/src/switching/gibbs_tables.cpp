#include "switching/gibbs_tables.hpp"

#include "base/checks.hpp"
#include "platform/interrupt.hpp"
#include "platform/parallel.hpp"
#include "switching/covariance.hpp"

namespace gaussprop::switching {
namespace {

/// A new bin's precision a of (S8) is the first share above its first frame's A_tt, and serves
/// frames down to the second share below it. Wider bins are fewer, but slow the chains.
constexpr double kHeadroom = 0.03, kWidestSlack = 0.25;
/// A precision that is this share of the prior's, over all features, hardly slows the chains. It
/// keeps a invertible, and a bin's range allows for a few times as much.
constexpr double kNegligiblePrecision = 0.05, kNegligibleSlack = 4;

Matrix inverse_factor(Matrix matrix) { return inverse_of_root(cholesky_factor(std::move(matrix))); }

}  // namespace

GibbsTables::GibbsTables(const Decomposition& model, Observed frames, bool cold_start, int threads)
    : parts(model),
      observed(std::move(frames)),
      whitening(parts.parameters.noise_autocorrelation, observed),
      band(parts, whitening, static_cast<Index>(observed.size())),
      states_(parts.parameters.states + cold_start),
      negligible_(kNegligiblePrecision / static_cast<double>(parts.mean_squares.size()) *
                  parts.mean_squares.cwiseInverse()),
      updates_(observed.size()) {
  // Chains that draw labels alone read no table.
  if (parts.tied && !cold_start) return;
  const Index T = static_cast<Index>(updates_.size());
  // The middle is the most typical frame, and so gets the closest bin.
  for (Index i = 0; i < T; ++i) {
    check_interrupt();
    const Index t = (T / 2 + i) % T;
    const bool same = i > 0 && t > 0 && band.couplings()[t] == band.couplings()[t - 1];
    updates_[t] = same ? updates_[t - 1] : assign_bin(band.precision(t));
  }
  parallel_for(static_cast<Index>(bins_.size()), threads,
               [&](Index i, int) { tabulate(bins_[i]); });
}

simd::GibbsUpdate GibbsTables::assign_bin(const Matrix& precision) {
  const Index D = precision.rows();
  Stack& slack = slacks_.emplace_back(1, D, parts.block_columns());
  auto root = slack[0].leftCols(precision.cols());
  const auto update = [&](const PrecisionBin& bin) -> simd::GibbsUpdate {
    return {slack.data(), bin.variance.data(), bin.tables.data(), bin.log_scales.data()};
  };
  for (const PrecisionBin& bin : bins_) {
    if (find_slack(bin, precision, root)) return update(bin);
  }

  const Index tables = 3 * states_ * static_cast<Index>(bins_.size() + 1);
  require_memory(sizeof(double) * static_cast<double>(tables * D * padded(D)), "the posterior",
                 "use fewer features or states");
  PrecisionBin& bin = bins_.emplace_back(
      PrecisionBin{(1 + kHeadroom) * precision, Stack(1, D, parts.block_columns()),
                   Stack(3 * states_, D, D), std::vector<double>(states_)});
  for (Index d = 0; d < D; ++d) bin.precision(d, parts.mixing ? d : 0) += negligible_[d];
  if (!find_slack(bin, precision, root)) refuse_scale();
  return update(bin);
}

bool GibbsTables::find_slack(const PrecisionBin& bin, const Matrix& precision,
                             dense::Ref slack) const {
  for (Index d = 0; d < precision.rows(); ++d) {
    const Index e = parts.mixing ? d : 0;
    const double gap = bin.precision(d, e) - precision(d, e);
    if (!(gap >= 0 && gap <= kWidestSlack * precision(d, e) + kNegligibleSlack * negligible_[d]))
      return false;
  }
  if (!parts.mixing) {
    slack = (bin.precision - precision).cwiseSqrt();
    return true;
  }
  slack = (bin.precision - precision).triangularView<Eigen::Lower>();
  return dense::cholesky(slack);
}

// The matrices of (S10).
void GibbsTables::tabulate(PrecisionBin& bin) const {
  const Index D = bin.precision.rows();
  const Matrix a = parts.mixing ? bin.precision : Matrix(bin.precision.col(0).asDiagonal());
  const Matrix half = inverse_factor(a), variance = dense::product(half, transposed, half, plain);
  if (parts.mixing) {
    bin.variance[0].leftCols(D) = variance;
  } else {
    bin.variance[0] = variance.diagonal();
  }
  for (Index k = 0; k < states_; ++k) {
    check_interrupt();
    auto M = bin.tables[3 * k], G = bin.tables[3 * k + 1], U = bin.tables[3 * k + 2];
    M = inverse_factor(variance + parts.excess[k]);
    bin.log_scales[k] = M.diagonal().array().log().sum();
    const Matrix weighted_root = dense::product(parts.roots[k], plain, a, plain);
    Matrix total = Matrix::Identity(D, D);
    dense::add_product(1, weighted_root, plain, parts.roots[k], plain, total);
    U = inverse_factor(std::move(total)).transpose();
    dense::add_product(1, U, plain, dense::product(U, transposed, weighted_root, plain), plain, G);
  }
}

}  // namespace gaussprop::switching
