#include "gp/kernels/rbf.hpp"

#include "gp/kernels/panels.hpp"
#include "simd/exp.hpp"

namespace gaussprop::simd {
namespace GAUSSPROP_ISA {
namespace {

/// Sets each vector of `out` to combine(where it lies, the kernels there).
template <class Combine>
void for_each_kernel(ConstBlock a, ConstBlock b, const double* inverse_lengthscales, Block out,
                     Combine combine) {
  in_even_groups<kGroupSize>(b.rows, [&](auto size, Index first) {
    constexpr int kSize = decltype(size)::value;
    for (Index row = 0; row < a.rows; row += kLanes) {
      Vec distance[kSize] = {};
      for (Index d = 0; d < a.cols; ++d) {
        const Vec own = load(a.data + d * a.stride + row);
        for (int k = 0; k < kSize; ++k) {
          // Subtracting before scaling keeps the digits of inputs with a large offset.
          const Vec difference = (own - b.data[d * b.stride + first + k]) * inverse_lengthscales[d];
          distance[k] += difference * difference;
        }
      }
      for (int k = 0; k < kSize; ++k) {
        double* to = out.data + (first + k) * out.stride + row;
        store(to, combine(to, exp_above(-0.5 * distance[k], -kMaxExponent)));
      }
    }
  });
}

void matrix(ConstBlock a, ConstBlock b, const double* inverse_lengthscales, Block out) {
  const FlushDenormals flush;
  for_each_kernel(a, b, inverse_lengthscales, out, [](const double*, Vec k) { return k; });
}

void add_difference_moments(ConstBlock a, ConstBlock b, const double* inverse_lengthscales,
                            Block weights, Block differences, double* squares) {
  const FlushDenormals flush;
  for (Index j = 0; j < b.rows; ++j) {
    for (Index row = a.rows; row < padded(a.rows); ++row)
      weights.data[j * weights.stride + row] = 0;
  }
  for_each_kernel(a, b, inverse_lengthscales, weights,
                  [](const double* weight, Vec k) { return load(weight) * k; });
  in_even_groups<kGroupSize>(a.cols, [&](auto size, Index first) {
    constexpr int kSize = decltype(size)::value;
    Vec second[kSize] = {};
    for (Index j = 0; j < b.rows; ++j) {
      Vec sums[kSize] = {};
      for (Index row = 0; row < a.rows; row += kLanes) {
        const Vec t = load(weights.data + j * weights.stride + row);
        for (int k = 0; k < kSize; ++k) {
          const Index d = first + k;
          const Vec difference = load(a.data + d * a.stride + row) - b.data[d * b.stride + j];
          const Vec term = t * difference;
          sums[k] += term;
          second[k] += term * difference;
        }
      }
      for (int k = 0; k < kSize; ++k)
        differences.data[(first + k) * differences.stride + j] += sum(sums[k]);
    }
    for (int k = 0; k < kSize; ++k) squares[first + k] += sum(second[k]);
  });
}

void sum_differences(ConstBlock a, ConstBlock b, ConstBlock weights, Block out) {
  const FlushDenormals flush;
  for (Index row = 0; row < a.rows; row += kLanes) {
    in_even_groups<kGroupSize>(a.cols, [&](auto size, Index first) {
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

double tangent(ConstBlock a, const double* x, const double* inverse_lengthscales,
               const double* weights, double* terms, double* gradient) {
  const FlushDenormals flush;
  Vec total{};
  for_each_kernel(a, {x, 1, a.cols, 1}, inverse_lengthscales, {terms, a.rows, 1, a.rows},
                  [&](const double* place, Vec k) {
                    const Vec term = load(weights + (place - terms)) * k;
                    total += term;
                    return term;
                  });
  for (Index d = 0; d < a.cols; ++d) {
    Vec slope{};
    for (Index row = 0; row < a.rows; row += kLanes) {
      slope += load(terms + row) * (load(a.data + d * a.stride + row) - x[d]);
    }
    gradient[d] = sum(slope) * inverse_lengthscales[d] * inverse_lengthscales[d];
  }
  return sum(total);
}

}  // namespace
}  // namespace GAUSSPROP_ISA

template <>
const Rbf& table<Rbf, Isa::GAUSSPROP_ISA>() noexcept {
  static constexpr Rbf kTable{GAUSSPROP_ISA::matrix, GAUSSPROP_ISA::sum_differences,
                              GAUSSPROP_ISA::add_difference_moments, GAUSSPROP_ISA::tangent};
  return kTable;
}

}  // namespace gaussprop::simd
