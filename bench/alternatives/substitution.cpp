// Eigen's triangular solve, in place of linalg/kernels/substitution.cpp.
#ifdef GAUSSPROP_ISA
#include "linalg/kernels/dense.hpp"

namespace gaussprop::simd {

template <>
const Substitution& table<Substitution, Isa::GAUSSPROP_ISA>() noexcept {
  static constexpr Substitution kTable{
      [](ConstBlock l, Block b) { kernels<Dense>().solve_right(l, Op::transposed, b); }};
  return kTable;
}

}  // namespace gaussprop::simd
#endif
