#include "gp/monomials.hpp"

namespace gaussprop::gp {

Monomials::Monomials(Index D, Index budget) : D_(D), counts_(D + 2, 1), factorials_{1} {
  starts_[1] = 1;
  // Each monomial is an earlier one times its last variable, of which it has some power.
  struct Origin {
    Index parent, last, power;
  };
  std::vector<Origin> origins{{0, 0, 0}};
  std::vector<std::vector<std::int32_t>> once(D);
  for (int k = 1; k <= simd::kMaxPower; ++k) {
    counts_.push_back(0);
    for (Index v = 1; v <= D + 1; ++v) counts_.push_back(counts_.back() + count(k - 1, v));
    if (start(k) + count(k, D) > budget) break;
    degree_ = k;
    starts_[k + 1] = start(k) + count(k, D);

    const auto append = [&](Index monomial, Index last) {
      return start(k) + count(k, last) + monomial - start(k - 1);
    };
    for (Index monomial = start(k - 1); monomial < start(k); ++monomial) {
      const Origin& origin = origins[monomial];
      for (Index d = 0; d < D; ++d) {
        once[d].push_back(static_cast<std::int32_t>(
            d >= origin.last ? append(monomial, d) : append(once[d][origin.parent], origin.last)));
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
  for (const auto& products : once) once_.insert(once_.end(), products.begin(), products.end());
  for (Index monomial = 0; degree_ >= 2 && monomial < start(degree_ - 1); ++monomial) {
    for (Index d = 0; d < D; ++d) {
      for (Index e = 0; e <= d; ++e) twice_.push_back(once[d][once[e][monomial]]);
    }
  }
  for (double factorial : factorials_) inverse_factorials_.push_back(1 / factorial);
}

}  // namespace gaussprop::gp
