#pragma once

#include <type_traits>

#include "simd/points.hpp"
#include "simd/vec.hpp"

// Building blocks for kernels over panel arrays. For kernel sources only.
namespace gaussprop::simd::GAUSSPROP_ISA {

/// Vectors to a panel.
constexpr Index kVectors = kPanel / kLanes;

template <int size>
using Size = std::integral_constant<int, size>;

/// Covers [0, count) by calls use(Size<n>, first) with n <= 4, so that each call can keep a
/// fixed number of sums in registers.
template <class Use>
[[gnu::always_inline]] inline void in_groups(Index count, Use use) {
  Index first = 0;
  for (; first + 4 <= count && first + 5 != count; first += 4) use(Size<4>{}, first);
  if (count - first >= 3) {
    use(Size<3>{}, first);
    first += 3;
  }
  if (count - first == 2) use(Size<2>{}, first);
  if (count - first == 1) use(Size<1>{}, first);
}

/// Multiplies a column-major matrix into one vector of points, and hands each row of the product
/// to use(row, value).
template <class Use>
[[gnu::always_inline]] inline void multiply(const double* matrix, Index rows, Index cols,
                                            const double* points, Use use) {
  in_groups(rows, [&](auto size, Index first) {
    constexpr int kSize = decltype(size)::value;
    Vec sums[kSize] = {};
    for (Index col = 0; col < cols; ++col) {
      const Vec x = load(points + col * kPanel);
      for (int k = 0; k < kSize; ++k) sums[k] += x * matrix[col * rows + first + k];
    }
    for (int k = 0; k < kSize; ++k) use(first + k, sums[k]);
  });
}

}  // namespace gaussprop::simd::GAUSSPROP_ISA
