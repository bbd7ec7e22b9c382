#pragma once

#include "gp/expectation.hpp"
#include "gp/series_tails.hpp"

namespace gaussprop::gp {

/// The monomials worth having for a model of this size: none if it has a single output.
Monomials series_monomials(const Model& model);

/// The covariances between different outputs by their Hermite expansions, in time linear in the
/// number of points. With x = m + U t, where t has independent entries of variance v,
///
///   cov(f_i, f_j) = the sum over alpha != 0 of c_i[alpha] c_j[alpha] v^alpha / alpha!,
///
/// for c[alpha] = E[d^alpha f / dt^alpha]. U is the input's factor and v is one, unless
/// derivatives need a basis that can be inverted.
class Series {
 public:
  Series() = default;
  Series(const Model& model, int threads, bool derivatives, Arena& arena);

  /// Returns the lowest degree whose tail is provably negligible for this input; or zero if the
  /// pair loop would be cheaper, and then nothing else may be called.
  int choose(const GaussianInput& input, bool derivatives) noexcept;

  /// Sums over one output's points. Threads may do so for different outputs at once.
  void expand(const Spread& spread, const Expectation& output, int thread) noexcept;

  /// Once every output is expanded, finds their c.
  void finish() noexcept;

  double covariance(Index i, Index j) const noexcept;

  /// Sets `out` to the gradient of E[f_i f_j].
  void differentiate(Index i, Index j, int thread, GradientView out) noexcept;

 private:
  double work(int degree, bool derivatives) const noexcept;
  void set_basis(const GaussianInput& input) noexcept;
  void set_slopes(Index output) noexcept;

  double* coefficients(Index output) const noexcept { return coefficients_ + output * terms_; }
  double* curvature(Index output) const noexcept {
    return curvatures_ + output * simd::padded(model_->D * model_->D);
  }
  double* slopes(Index output) const noexcept { return slopes_ + output * slopes_size_; }

  const Model* model_;
  const Monomials* monomials_;
  /// The room for each table of coefficients and of their shifts, and for each thread's scratch.
  Index terms_, slopes_size_, scratch_size_;
  /// The room that each thread has for simd::PowerSums.
  Index power_size_, places_size_;
  Index* places_;
  bool derivatives_;
  Index variables_, rank_;
  int degree_ = 0;
  /// For derivatives: U, its inverse, and v^alpha / alpha!.
  double *basis_, *inverse_basis_, *weights_;
  double *coefficients_, *curvatures_, *slopes_, *scratch_, *smoothing_;
  SeriesTails tails_;
};

}  // namespace gaussprop::gp
