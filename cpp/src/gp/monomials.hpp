#pragma once

#include <vector>

#include "gaussprop/array.hpp"
#include "gp/kernels/series.hpp"

namespace gaussprop::gp {

/// Builds and owns the tables of a numbering. They keep their addresses in a move.
class Monomials : public simd::MonomialTables {
 public:
  Monomials() = default;
  /// As many whole degrees as have at most `budget` monomials in all.
  Monomials(Index D, Index budget);
  Monomials(Monomials&&) = default;
  Monomials& operator=(Monomials&&) = default;

 private:
  std::vector<Index> counts_;
  std::vector<std::int32_t> linear_, quadratic_;
  std::vector<double> factorials_;
};

}  // namespace gaussprop::gp
