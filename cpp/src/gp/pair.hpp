#pragma once

#include "gp/expectation.hpp"
#include "gp/kernels/pairs.hpp"

namespace gaussprop::gp {

/// A share of the work on one pair of outputs.
struct PairPart {
  /// The rows of the pair loop.
  Index first_row, last_row;
  /// Whether it includes the terms that are summed outside the loop.
  bool low_rank;
  bool shortcuts = true;
};

/// Two outputs as one input sees them.
struct PairOf {
  const Expectation &i, &j;
  Spread spread;
};

/// One thread's scratch for the covariance of two outputs, with signal_std = 1. The symbols are
/// those of docs/gp-mathematics.md.
class alignas(64) Pair {
 public:
  Pair() = default;
  Pair(const Model& model, bool derivatives, Arena& arena);

  /// This part's share of cov(f_i, f_j).
  double covariance(const PairOf& pair, const PairPart& part) noexcept;

  /// As covariance, and sets `out` to this part's share of the gradient of E[f_i f_j].
  double differentiate(const PairOf& pair, const PairPart& part, GradientView out) noexcept;

  /// For outputs without variance: adds `weight` times the gradient of E[f_i f_j] by the
  /// parameters of its first factor, f_i.
  void add_adjoint(const PairOf& pair, double weight, Adjoint& adjoint) noexcept;

 private:
  struct Side {
    const Expectation* source;
    /// The map from nu to the loop's coordinates, and room for the distance form's.
    const double* map;
    double* distance_map;
    simd::ProductSide own;
    double* offset;
    /// q or w, and that times beta.
    const double *weight, *beta_weight;
    simd::Tilted tilted;
    /// The sum of beta weight [1, nu].
    double* sums;
  };

  simd::PairLoop prepare(const PairOf& pair, const PairPart& part, bool derivatives) noexcept;
  bool prepare_products(Side& side) noexcept;
  bool allows_whole(const Side& side, bool derivatives) const noexcept;
  void prepare_distances(Side& side, const Vector& other, double sign) noexcept;
  double low_rank_mean() noexcept;
  double low_rank_variance() noexcept;
  void subtract_variance_margins() noexcept;
  double sum_with_margins(const simd::PairLoop& loop, bool low_rank, bool without_beta) noexcept;
  void add_low_rank_margins(const double* row_weight) noexcept;
  void sum_moments(bool low_rank) noexcept;
  void gradient_from_moments(GradientView out) noexcept;

  Side& cols() noexcept { return sides_[diagonal_ ? 0 : 1]; }
  Side& rows() noexcept { return sides_[0]; }

  Index count_, D_, rank_;
  bool diagonal_, has_variance_;
  simd::PairForm form_;
  /// Whether the only low-rank term of the variance is |L^-1 weight|^2, and whether the loop solves
  /// for it.
  bool one_column_, loop_solves_;
  Spread spread_;
  Side sides_[2];
  /// The spread's precision_root for the distance form, and then its precision.
  double* root_;
  double* work_;
  /// L^-1 (weight [1, nu]), that after M^-1 too, and the Gram matrix of weight [1, nu] under W.
  /// With one column, the first two hold just that.
  double *solved_, *corrected_, *gram_;
  double *row_margins_, *col_margins_, *margin_work_;
};

}  // namespace gaussprop::gp
