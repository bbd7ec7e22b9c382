#include "simd/rbf.hpp"

#include "simd/exp.hpp"
#include "simd/panels.hpp"
#include "simd/points.hpp"

namespace gaussprop::simd {
namespace GAUSSPROP_ISA {
namespace {

void matrix(ConstBlock a, ConstBlock b, const double* inverse_lengthscales, Block out) {
  const FlushDenormals flush;
  in_groups(b.rows, [&](auto size, Index first) {
    constexpr int kSize = decltype(size)::value;
    for (Index row = 0; row < a.rows; row += kLanes) {
      Vec distance[kSize] = {};
      for (Index d = 0; d < a.cols; ++d) {
        const Vec own = load(a.data + d * a.stride + row);
        for (int k = 0; k < kSize; ++k) {
          // Subtracting before scaling keeps the digits of inputs with a large offset.
          const Vec gap = (own - b.data[d * b.stride + first + k]) * inverse_lengthscales[d];
          distance[k] += gap * gap;
        }
      }
      for (int k = 0; k < kSize; ++k) {
        store(out.data + (first + k) * out.stride + row,
              exp_above(-0.5 * distance[k], -kNegligible));
      }
    }
  });
}

void sum_gaps(ConstBlock a, ConstBlock b, ConstBlock weights, Block out) {
  const FlushDenormals flush;
  for (Index row = 0; row < a.rows; row += kLanes) {
    in_groups(a.cols, [&](auto size, Index first) {
      constexpr int kSize = decltype(size)::value;
      Vec own[kSize], sums[kSize] = {};
      for (int k = 0; k < kSize; ++k) own[k] = load(a.data + (first + k) * a.stride + row);
      for (Index j = 0; j < b.rows; ++j) {
        const Vec weight = load(weights.data + j * weights.stride + row);
        for (int k = 0; k < kSize; ++k) {
          sums[k] += weight * (b.data[(first + k) * b.stride + j] - own[k]);
        }
      }
      for (int k = 0; k < kSize; ++k) store(out.data + (first + k) * out.stride + row, sums[k]);
    });
  }
}

}  // namespace
}  // namespace GAUSSPROP_ISA

template <>
const Rbf& table<Rbf, Isa::GAUSSPROP_ISA>() noexcept {
  static constexpr Rbf kTable{GAUSSPROP_ISA::matrix, GAUSSPROP_ISA::sum_gaps};
  return kTable;
}

}  // namespace gaussprop::simd
