#pragma once

#include <cstdint>

#include "base/denormals.hpp"
#include "simd/dispatch.hpp"

// The native vector of the instruction set being compiled. For kernel sources only.
namespace gaussprop::simd::GAUSSPROP_ISA {

#if defined(__AVX512F__)
constexpr Index kLanes = 8;
#elif defined(__AVX2__)
constexpr Index kLanes = 4;
#else
constexpr Index kLanes = 2;
#endif

using Vec = double __attribute__((vector_size(8 * kLanes)));
using Bits = std::uint64_t __attribute__((vector_size(8 * kLanes)));
using Unaligned = double __attribute__((vector_size(8 * kLanes), aligned(8)));

inline Vec load(const double* from) { return *reinterpret_cast<const Unaligned*>(from); }
inline void store(double* to, Vec value) { *reinterpret_cast<Unaligned*>(to) = value; }
inline Vec splat(double value) { return value - Vec{}; }
inline Vec max(Vec a, Vec b) { return a > b ? a : b; }
inline Vec min(Vec a, Vec b) { return a < b ? a : b; }

/// Combines the lanes pairwise.
template <class Combine>
inline double reduce(Vec value, Combine combine) {
  double lanes[kLanes];
  store(lanes, value);
  for (Index half = kLanes / 2; half > 0; half /= 2) {
    for (Index lane = 0; lane < half; ++lane)
      lanes[lane] = combine(lanes[lane], lanes[lane + half]);
  }
  return lanes[0];
}

inline double sum(Vec value) {
  return reduce(value, [](double a, double b) { return a + b; });
}

inline double largest(Vec value) {
  return reduce(value, [](double a, double b) { return a > b ? a : b; });
}

}  // namespace gaussprop::simd::GAUSSPROP_ISA
