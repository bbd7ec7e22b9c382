#pragma once

#include "base/buffer.hpp"
#include "base/dense.hpp"
#include "simd/triangles.hpp"

namespace gaussprop::gp {

/// A panel triangle (simd/triangles.hpp), or nothing.
class Triangle {
 public:
  /// A Cholesky factor, for the triangular solves.
  void set_factor(const dense::ConstRef& lower);

  /// beta beta' - W for a symmetric W, for the pair loop. The blocks on the diagonal are halved,
  /// so that the loop's sum over the triangle is half the sum over the matrix.
  void set_pair_weights(const double* beta, const dense::ConstRef& lower);

  /// Null if nothing was set.
  const double* data() const noexcept { return values_.data(); }
  Index size() const noexcept { return values_.size(); }

 private:
  template <class Entry>
  void fill(Index size, Entry entry);

  Buffer values_;
};

}  // namespace gaussprop::gp
