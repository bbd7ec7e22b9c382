#pragma once

#include <cstdint>

#include "platform/denormals.hpp"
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

/// The layout of a double.
constexpr int kMantissaBits = 52, kExponentBias = 1023;

using Vec = double __attribute__((vector_size(8 * kLanes)));
using Bits = std::uint64_t __attribute__((vector_size(8 * kLanes)));
// Clang lowers a type's alignment in a typedef, and would ignore the same attribute in an alias.
typedef double Unaligned __attribute__((vector_size(8 * kLanes), aligned(8)));

inline Vec load(const double* from) { return *reinterpret_cast<const Unaligned*>(from); }
inline void store(double* to, Vec value) { *reinterpret_cast<Unaligned*>(to) = value; }
inline Vec splat(double value) { return value - Vec{}; }
inline Vec max(Vec a, Vec b) { return a > b ? a : b; }
inline Vec min(Vec a, Vec b) { return a < b ? a : b; }

/// `value`, held in a register. GCC would read it from memory again for each use.
inline Vec in_register(Vec value) {
#ifdef __x86_64__
  asm("" : "+v"(value));
#endif
  return value;
}

/// Combines each lane with the one half the vector away, until one is left.
template <class Combine>
inline double reduce(Vec value, Combine combine) {
  using Two = double __attribute__((vector_size(16)));
#if defined(__AVX2__)
  using Four = double __attribute__((vector_size(32)));
  Four four{value[0], value[1], value[2], value[3]};
#if defined(__AVX512F__)
  four = combine(four, Four{value[4], value[5], value[6], value[7]});
#endif
  const Two two = combine(Two{four[0], four[1]}, Two{four[2], four[3]});
#else
  const Two two = value;
#endif
  return combine(two[0], two[1]);
}

inline double sum(Vec value) {
  return reduce(value, [](auto a, auto b) { return a + b; });
}

inline double largest(Vec value) {
  return reduce(value, [](auto a, auto b) { return a > b ? a : b; });
}

}  // namespace gaussprop::simd::GAUSSPROP_ISA
