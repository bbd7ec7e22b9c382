#pragma once

#include "gp/model.hpp"

// The posterior through m inducing points, with signal_std = 1 (Titsias 2009; Snelson and
// Ghahramani 2006). With K_uu + inducing noise = L L' and V = K_fu L'^-1, the targets have
// covariance C = V V' + diag(lambda), and B = I + V' diag(lambda)^-1 V = M M'.
namespace gaussprop::gp {

/// One output's rows, seen through its inducing points a block at a time.
struct Projection {
  static constexpr Index kRows = 192;

  GpKind kind;
  /// Both padded by pad_points.
  const Matrix &points, &inducing;
  const Vector& inverse_lengthscales;
  /// The noise variance of each of the n targets.
  const Vector& noise;
  /// L, in the lower triangle, after `factorise`.
  Matrix factor = {};

  /// False if the inducing points' kernel matrix is not positive definite.
  [[nodiscard]] bool factorise(Index m, double inducing_noise);

  /// w = L'^-1 w L^-1, for a symmetric w.
  void unwhiten(dense::Ref w) const;

  /// Rows [first, first + used) of V, of lambda, and of the variance that V leaves unexplained.
  struct Block {
    Index first, used;
    /// kRows x (m + the extra columns asked for).
    Matrix v;
    Eigen::ArrayXd lambda, unexplained;
  };

  /// The rows fall into segments that threads may take. Their number depends on the sizes alone.
  Index segments() const;

  /// Calls use(block) for each block of a segment.
  template <class Use>
  void for_each_block(Index segment, Index extra_columns, Use use) const {
    const Index n = noise.size(), blocks = (n + kRows - 1) / kRows, parts = segments();
    Block block{0, 0, Matrix(kRows, factor.cols() + extra_columns), {}, {}};
    for (Index at = blocks * segment / parts; at < blocks * (segment + 1) / parts; ++at) {
      project(at * kRows, block);
      use(block);
    }
  }

  void project(Index first, Block& block) const;
};

/// What the posterior and the likelihood need of the rows, for some columns Y of targets.
struct SparseSummary {
  /// B - I and M, in their lower triangles.
  Matrix gram, correction;
  /// M^-1 V' diag(lambda)^-1 Y.
  Matrix whitened;
  /// The lower triangle of Y' C^-1 Y.
  Matrix quadratic;
  double log_det;
  /// Twice what the variational bound subtracts from the log density; zero for FITC.
  double penalty;

  /// False if B is not positive definite to working precision.
  [[nodiscard]] bool compute(const Projection& projection, const dense::ConstRef& y, int threads);

  /// I - B^-1, in full.
  Matrix explained() const;
};

/// Completes a model from start_model, of the variational or FITC kind.
void condition_sparsely(Model& model);

}  // namespace gaussprop::gp
