#pragma once

#include <cstdint>
#include <vector>

#include "gaussprop/array.hpp"
#include "gp/kernels/powers.hpp"

namespace gaussprop::gp {

/// A numbering of the monomials t^alpha in D variables, up to some degree.
///
/// They go by degree, then by their last variable, and so on inwards. So within a degree, those in
/// the first v variables come first, and one numbering serves every v.
class Monomials {
 public:
  Monomials() = default;
  /// As many whole degrees as have at most `budget` monomials in all.
  Monomials(Index D, Index budget);

  int degree() const noexcept { return degree_; }

  /// The number of the first monomial of a degree, which may be one past degree().
  Index start(int degree) const noexcept { return starts_[degree]; }
  const Index* starts() const noexcept { return starts_; }

  /// How many monomials of this degree use only the first `variables`.
  Index count(int degree, Index variables) const noexcept {
    return counts_[degree * counts_stride() + variables];
  }
  /// The table of those, which goes to one variable more than there are.
  const Index* counts() const noexcept { return counts_.data(); }
  Index counts_stride() const noexcept { return D_ + 2; }

  /// How many of at most this degree do.
  Index total(int degree, Index variables) const noexcept { return count(degree, variables + 1); }

  /// For each monomial below the highest degree, the number of its product with t_d.
  const std::int32_t* times(Index d) const noexcept { return once_.data() + d * start(degree_); }

  /// For each monomial below the two highest degrees, a row of the numbers of its products with
  /// each one of degree two, in their order.
  const std::int32_t* times_quadratics() const noexcept { return twice_.data(); }

  /// alpha! and its reciprocal, for each monomial.
  const double* factorials() const noexcept { return factorials_.data(); }
  const double* inverse_factorials() const noexcept { return inverse_factorials_.data(); }

 private:
  Index D_ = 0;
  int degree_ = 0;
  Index starts_[simd::kMaxPower + 2] = {};
  std::vector<Index> counts_;
  std::vector<std::int32_t> once_, twice_;
  std::vector<double> factorials_, inverse_factorials_;
};

}  // namespace gaussprop::gp
