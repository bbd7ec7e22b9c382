#pragma once

#include "gp/expectation.hpp"
#include "simd/pairs.hpp"

namespace gaussprop::gp {

/// A share of the work on one pair of outputs.
struct PairPart {
  /// The rows of the pair loop.
  Index first_row, last_row;
  /// Whether it includes the terms that are summed outside the loop.
  bool low_rank;
  bool shortcuts = true;
};

/// One thread's scratch for the covariance of two outputs, with signal_std = 1. The symbols are
/// those of docs/gp-mathematics.md.
class alignas(64) Pair {
 public:
  Pair() = default;
  Pair(const Model& model, bool derivatives, Arena& arena);

  /// This part's share of cov(f_i, f_j).
  double covariance(const GaussianInput& input, const Expectation& i, const Expectation& j,
                    const PairPart& part) noexcept;

  /// As covariance, and sets `out` to this part's share of the gradient of E[f_i f_j].
  double differentiate(const GaussianInput& input, const Expectation& i, const Expectation& j,
                       const PairPart& part, GradientView out) noexcept;

  /// For outputs without variance: adds `weight` times the gradient of E[f_i f_j] by the
  /// parameters of its first factor, f_i.
  void add_adjoint(const GaussianInput& input, const Expectation& i, const Expectation& j,
                   double weight, Adjoint& adjoint) noexcept;

 private:
  struct Side {
    const Expectation* source;
    /// The map from nu to the loop's coordinates.
    double* map;
    simd::ProductSide own;
    double* offset;
    /// q or w, and that times beta.
    const double *weight, *beta_weight;
    /// The sum of beta (weight - q), and that of beta weight [1, nu].
    double gain;
    double* sums;
  };

  simd::PairLoop prepare(const GaussianInput& input, const Expectation& i, const Expectation& j,
                         const PairPart& part) noexcept;
  bool prepare_products(const GaussianInput& input, Side& side) noexcept;
  void prepare_distances(Side& side, const Vector& other, double sign) noexcept;
  double low_rank_mean() noexcept;
  double low_rank_variance() noexcept;
  double sum_with_margins(const simd::PairLoop& loop, bool low_rank, bool without_beta) noexcept;
  void add_low_rank_margins(const double* row_weight) noexcept;
  void sum_moments(bool low_rank) noexcept;
  void gradient_from_moments(const GaussianInput& input, GradientView out) noexcept;

  Side& cols() noexcept { return sides_[diagonal_ ? 0 : 1]; }
  Side& rows() noexcept { return sides_[0]; }

  Index count_, D_, rank_;
  bool diagonal_, has_variance_;
  simd::PairForm form_;
  double log_det_;
  Side sides_[2];
  /// sqrt(1 / l_i^2 + 1 / l_j^2), the factor of I + G'G for that scale, and its precision_root.
  double *scale_, *factor_, *root_;
  double* work_;
  /// L^-1 (weight [1, nu]), that after M^-1 too, and the Gram matrix of weight [1, nu] under W.
  double *solved_, *corrected_, *gram_;
  double *row_margins_, *col_margins_, *margin_work_;
};

}  // namespace gaussprop::gp
