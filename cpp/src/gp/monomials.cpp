#include "gp/monomials.hpp"

namespace gaussprop::gp {

/// This limits the tables of a model with one or two inputs, which the budget hardly does.
constexpr int kMaxDegree = 24;

Monomials::Monomials(Index D, Index budget) : counts_((kMaxDegree + 2) * (D + 2)), factorials_{1} {
  dims = D;
  // Degree -1 has no monomials, and degree 0 has one. Pascal's rule gives the rest.
  counts = counts_.data();
  std::fill_n(&counts_[D + 2], D + 2, 1);

  // Each monomial is an earlier one times its last variable, of which it has some power.
  struct Origin {
    Index parent, last, power;
  };
  std::vector<Origin> origins{{0, 0, 0}};
  std::vector<std::vector<std::int32_t>> products(D);
  for (int k = 1; k <= kMaxDegree; ++k) {
    for (Index v = 1; v <= D + 1; ++v) {
      counts_[(k + 1) * (D + 2) + v] = count(k, v - 1) + count(k - 1, v);
    }
    if (total(k, D) > budget) break;
    max_degree = k;

    const auto append = [&](Index monomial, Index last) {
      return static_cast<std::int32_t>(start(k) + count(k, last) + monomial - start(k - 1));
    };
    for (Index monomial = start(k - 1); monomial < start(k); ++monomial) {
      const auto [parent, last, power] = origins[monomial];
      for (Index d = 0; d < D; ++d) {
        products[d].push_back(d >= last ? append(monomial, d) : append(products[d][parent], last));
      }
    }
    for (Index last = 0; last < D; ++last) {
      for (Index parent = start(k - 1); parent < start(k - 1) + count(k - 1, last + 1); ++parent) {
        const Index power = origins[parent].last == last ? origins[parent].power + 1 : 1;
        origins.push_back({parent, last, power});
        factorials_.push_back(factorials_[parent] * static_cast<double>(power));
      }
    }
  }
  for (const auto& row : products) linear_.insert(linear_.end(), row.begin(), row.end());
  for (Index monomial = 0; max_degree >= 2 && monomial < start(max_degree - 1); ++monomial) {
    for (Index d = 0; d < D; ++d) {
      for (Index e = 0; e <= d; ++e) quadratic_.push_back(products[d][products[e][monomial]]);
    }
  }
  for (double factorial : factorials_) inverse_factorials_.push_back(1 / factorial);
  times_linear = linear_.data();
  times_quadratic = quadratic_.data();
  factorials = factorials_.data();
  inverse_factorials = inverse_factorials_.data();
}

}  // namespace gaussprop::gp
