#include "switching/conditionals.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/checks.hpp"
#include "platform/interrupt.hpp"
#include "platform/parallel.hpp"
#include "switching/covariance.hpp"

namespace gaussprop::switching {
namespace {

/// Activity that varies by less than this, in units of the noise, converges on this scale: rounding
/// in the observations could keep it from converging on its own.
constexpr double kLeastStd = 1e-6;
/// Fewer multiplications than this take less time than waking the threads.
constexpr double kLeastThreadedWork = 2e4;
/// The rounding in a sum of L squares that is 1.
constexpr double kIdentityTolerance = 1e-14;

int threads_for(Index matrices, Index size) {
  return static_cast<double>(matrices) * std::pow(size, 3) > kLeastThreadedWork ? max_threads() : 1;
}

std::vector<ObservedPattern> truncated_patterns(Index lags) {
  std::vector<ObservedPattern> patterns(lags, ObservedPattern(lags));
  for (Index n = 0; n < lags; ++n) std::fill_n(patterns[n].begin(), n + 1, 1);
  return patterns;
}

/// G of (S19), for each pattern.
std::vector<Matrix> information(const Response& response,
                                const std::vector<ObservedPattern>& patterns) {
  const Index side = response.information(0).rows();
  std::vector<Matrix> G(patterns.size(), Matrix::Zero(side, side));
  for (Index l = 0; l < response.lags(); ++l) {
    const Matrix own = response.information(l);
    for (std::size_t n = 0; n < patterns.size(); ++n) {
      if (patterns[n][l]) G[n] += own;
    }
  }
  return G;
}

/// Fills the zero matrices with R, where R'R = G, and its pseudo-inverse's transpose. G may be
/// singular. Scaling it first keeps a feature whose response starts faintly.
void find_roots(const Matrix& G, dense::Ref root, dense::Ref inverse_root) {
  const Index D = G.rows();
  const Vector scales = G.diagonal().cwiseSqrt();
  const Vector inverse_scales = (scales.array() > 0).select(scales.cwiseInverse(), 0);
  const Eigendecomposition spectrum(inverse_scales.asDiagonal() * G * inverse_scales.asDiagonal());
  const double lost = std::numeric_limits<double>::epsilon() * D * spectrum.values[D - 1];
  for (Index d = 0; d < D; ++d) {
    if (!(spectrum.values[d] > lost)) continue;
    const double size = std::sqrt(spectrum.values[d]);
    root.row(d) = spectrum.axes.col(d).cwiseProduct(scales) * size;
    inverse_root.row(d) = spectrum.axes.col(d).cwiseProduct(inverse_scales) / size;
  }
}

}  // namespace

Conditionals::Conditionals(const Parameters& parameters, const Response& response)
    : Conditionals(parameters, response, truncated_patterns(response.lags())) {}

Conditionals::Conditionals(const Parameters& parameters, const Response& response,
                           const std::vector<ObservedPattern>& patterns)
    : states_(parameters.states), features_(parameters.features) {
  const Index K = states_, D = features_, N = static_cast<Index>(patterns.size()),
              side = response.shared() ? 1 : D;
  const double vectors = 3.0 * N + 2.0 * D * (response.shared() ? 2 : N);
  require_memory(sizeof(double) * vectors * (K + 1) * padded(D), "the model",
                 "use fewer features, or a shorter or shared response");

  means_ = Stack(1, D, K + 1);
  dense::add_product(1, response.basis(), plain,
                     columns(parameters.means.data(), K, D).colwise() - response.centre(), plain,
                     means_[0].leftCols(K));
  std::vector<Matrix> covs = response.covs_in_basis(parameters);
  Matrix pooled = outer_square(means_[0]);
  for (const Matrix& cov : covs) pooled += cov;
  if (!pooled.allFinite()) refuse_scale();
  covs.push_back(pooled / K);
  inverse_std_ = Stack(1, D, 1);
  inverse_std_[0] = covs[K].diagonal().cwiseSqrt().cwiseMax(kLeastStd).cwiseInverse();

  root_ = Stack(N, side, side);
  inverse_root_ = Stack(N, side, side);
  expected_ = Stack(N, D, K + 1);
  precision_ = Stack(N, D, K + 1);
  gain_ = Stack(N, D, K + 1);
  log_scales_ = Stack(N, K, 1, simd::kForbidden);
  const std::vector<Matrix> G = information(response, patterns);
  response.shared() ? tabulate_shared(G, covs) : tabulate_general(G, covs);
}

simd::Conditional Conditionals::entry(Index n, Index first) const {
  // I + R Sigma R' is at least I, so 1 is a Lipschitz constant.
  return {root_.data(n),        inverse_root_.data(n),
          expected_.data(n),    means_.data(),
          project_.data(first), back_.data(first),
          precision_.data(n),   gain_.data(n),
          log_scales_.data(n),  1};
}

// G is a multiple of I, so each state's eigenvectors serve every n.
void Conditionals::tabulate_shared(const std::vector<Matrix>& G, const std::vector<Matrix>& covs) {
  const Index K = states_, D = features_, N = static_cast<Index>(G.size());
  for (Index n = 0; n < N; ++n) {
    const double root = n + 1 < N ? std::sqrt(G[n](0)) : 1;
    root_[n](0, 0) = root;
    inverse_root_[n](0, 0) = root > 0 ? 1 / root : 0;
    expected_[n] = root * means_[0];
  }

  project_ = Stack(2 * (K + 1), D, D);
  back_ = Stack(K + 1, D, D);
  parallel_for(K + 1, threads_for(K + 1, D), [&](Index k, int) {
    check_interrupt();
    const Eigendecomposition spectrum(covs[k]);
    const Eigen::ArrayXd variances = spectrum.values.cwiseMax(0);
    back_[k] = spectrum.axes;
    project_[k] = spectrum.axes.transpose();
    for (Index n = 0; n < N; ++n) {
      const double root = root_[n](0, 0);
      const Eigen::ArrayXd total = 1 + root * root * variances;
      precision_[n].col(k) = total.inverse();
      gain_[n].col(k) = root * variances / total;
      if (k < K) log_scales_[n](k, 0) = -0.5 * total.log().sum();
    }
    dense::add_product(1, back_[k] * precision_[N - 1].col(k).asDiagonal(), plain, project_[k],
                       plain, project_[K + 1 + k]);
  });

  for (Index n = 0; n < N; ++n) {
    conditionals_.push_back(entry(n, 0));
    conditionals_[n].lipschitz = std::sqrt(precision_[n].leftCols(K).maxCoeff());
  }
  conditionals_[N - 1].project = project_.data(K + 1);
  conditionals_[N - 1].back = nullptr;
}

void Conditionals::tabulate_general(const std::vector<Matrix>& G, const std::vector<Matrix>& covs) {
  const Index K = states_, D = features_, N = static_cast<Index>(G.size());

  // Features that are seen separately have G = I, but for rounding, away from the run's end.
  const auto is_direct = [&](Index n) { return n + 1 == N && G[n].isIdentity(kIdentityTolerance); };

  project_ = Stack(N * (K + 1), D, D);
  back_ = Stack(N * (K + 1), D, D);
  parallel_for(N, threads_for(N * (K + 1), D), [&](Index n, int) {
    check_interrupt();
    if (is_direct(n)) {
      root_[n].setIdentity();
    } else {
      find_roots(G[n], root_[n], inverse_root_[n]);
    }
    dense::add_product(1, root_[n], plain, means_[0], plain, expected_[n]);
    precision_[n].setOnes();
    gain_[n].setOnes();

    for (Index k = 0; k <= K; ++k) {
      const Matrix cross = dense::product(covs[k], plain, root_[n], transposed);
      Matrix total = Matrix::Identity(D, D);
      dense::add_product(1, root_[n], plain, cross, plain, total);
      total = cholesky_factor(std::move(total));
      const Index at = n * (K + 1) + k;
      project_[at] = inverse_of_root(total);
      if (is_direct(n)) {
        project_[at] = dense::product(project_[at], transposed, project_[at], plain);
      } else {
        dense::add_product(1, cross, plain, project_[at], transposed, back_[at]);
      }
      if (k < K) log_scales_[n](k, 0) = -total.diagonal().array().log().sum();
    }
  });
  for (Index n = 0; n < N; ++n) conditionals_.push_back(entry(n, n * (K + 1)));
  if (is_direct(N - 1)) conditionals_[N - 1].back = nullptr;
}

}  // namespace gaussprop::switching
