#pragma once

#include "simd/dispatch.hpp"

namespace gaussprop::simd {

/// Where each result lies in the record of one spread. With F the input's factor, two vectors of
/// inverse length scales `own` and `other`, h^2 = own^2 + other^2, G = diag(h) F and
/// C C' = I + G'G, they are as follows. Matrices are column-major.
struct SpreadLayout {
  [[gnu::always_inline]] constexpr SpreadLayout(Index dims, Index rank)
      : excess(2),
        scale(excess + rank),
        g(scale + dims),
        own_map(g + dims * rank),
        other_map(own_map + dims * rank),
        whitening(other_map + dims * rank),
        precision(whitening + dims * rank),
        size(padded(precision + dims * dims)) {}

  static constexpr Index log_det = 0;  ///< log |I + G'G|.
  static constexpr Index trace = 1;    ///< tr G'G.
  Index excess;                        ///< The squares of C's diagonal, less one.
  Index scale;                         ///< h.
  Index g;                             ///< G.
  Index own_map;                       ///< C^-1 F' diag(own).
  Index other_map;                     ///< C^-1 F' diag(other).
  Index whitening;                     ///< Z = (I + G'G)^-1 G'.
  Index precision;                     ///< I - G Z, only if asked for.
  Index size;
};

/// One input, in the units of several outputs or pairs of outputs.
struct SpreadGroup {
  Index dims, rank;
  const double* factor;
  /// How many spreads are wanted. Spare lanes need scales and room for a record too.
  Index count;
  const double* const* own;
  const double* const* other;
  bool precisions;
  /// Their records, one after another.
  double* out;
  /// 2 dims^2 doubles, or for each lane that and a record. It starts on a cache line.
  double* work;
};

/// Algebra on matrices the size of the input.
struct Spreads {
  Index lanes;
  /// With a spread in each lane of a vector.
  void (*together)(const SpreadGroup& group);
  /// For a single spread, with vectors along its columns.
  void (*alone)(const SpreadGroup& group);
};

}  // namespace gaussprop::simd
