#include "gp/monomials.hpp"

namespace gaussprop::gp {

/// This limits the tables of a model with one or two inputs, which the budget hardly does.
constexpr int kMaxDegree = 24;

Monomials::Monomials(Index D, Index budget) : counts_((kMaxDegree + 2) * (D + 2)) {
  dims = D;
  counts = counts_.data();
  // Degree -1 has no monomials, and degree 0 has one. Pascal's rule gives the rest.
  std::fill_n(&counts_[D + 2], D + 2, 1);
  for (int k = 1; k <= kMaxDegree; max_degree = k++) {
    for (Index v = 1; v <= D + 1; ++v) {
      counts_[(k + 1) * (D + 2) + v] = count(k, v - 1) + count(k - 1, v);
    }
    if (total(k, D) > budget) break;
  }
  if (max_degree < 2) return;
  const Index size = total(max_degree, D), lower = start(max_degree);
  linear_.resize(D * lower);
  quadratic_.resize(start(max_degree - 1) * count(2, D));
  factorials_.assign(2 * size, 1);
  times_linear = linear_.data();
  times_quadratic = quadratic_.data();
  factorials = factorials_.data();
  inverse_factorials = factorials + size;

  // The product of a monomial of degree k with a variable that comes no earlier than its own.
  const auto append = [&](Index monomial, int k, Index d) {
    return static_cast<std::int32_t>(monomial - start(k) + start(k + 1) + count(k + 1, d));
  };
  for (Index d = 0; d < D; ++d) linear_[d * lower] = append(0, 0, d);
  // Each monomial is a parent times its last variable, of which it has some power.
  std::vector<int> powers(size);
  for (int k = 1; k <= max_degree; ++k) {
    for (Index last = 0; last < D; ++last) {
      for (Index at = 0; at < count(k - 1, last + 1); ++at) {
        const Index parent = start(k - 1) + at, own = times(last)[parent];
        powers[own] = at < count(k - 1, last) ? 1 : powers[parent] + 1;
        factorials_[own] = factorials_[parent] * powers[own];
        factorials_[size + own] = 1 / factorials_[own];
        for (Index d = 0; k < max_degree && d < D; ++d) {
          linear_[d * lower + own] =
              d < last ? append(times(d)[parent], k, last) : append(own, k, d);
        }
      }
    }
  }
  std::int32_t* next = quadratic_.data();
  for (Index monomial = 0; monomial < start(max_degree - 1); ++monomial) {
    for (Index d = 0; d < D; ++d) {
      for (Index e = 0; e <= d; ++e) *next++ = times(d)[times(e)[monomial]];
    }
  }
}

}  // namespace gaussprop::gp
