#pragma once

#include "base/buffer.hpp"
#include "gp/kernels/triangles.hpp"
#include "linalg/dense.hpp"

namespace gaussprop::gp {

/// A panel triangle (gp/kernels/triangles.hpp), or nothing.
class Triangle {
 public:
  enum class Form { factor, weights };

  /// Makes room for a matrix of this size, so that setting one allocates nothing.
  void reserve(Index size);

  /// A matrix of zeros, which become the padding of any smaller one that is set next.
  void set_zero(Index size);

  /// A Cholesky factor, for the triangular solves.
  void set_factor(const dense::ConstRef& lower);

  /// beta beta' - W for a symmetric W, for the pair loop. The blocks on the diagonal are halved,
  /// so that the loop's sum over the triangle is half the sum over the matrix.
  void set_pair_weights(const double* beta, const dense::ConstRef& lower);

  /// An entry with col <= row, of the weights or of the factor with reciprocals on its diagonal.
  double entry(Index row, Index col) const noexcept;

  /// Sets every such entry, from one row after another.
  void set_rows(Index size, const double* rows, Form form);

  /// A copy of one that was set to this size.
  Triangle copy(Index size) const;

  /// Null if nothing was set.
  const double* data() const noexcept { return values_.data(); }
  Index size() const noexcept { return values_.size(); }

 private:
  template <class Entry>
  void fill(Index size, Form form, Entry entry);
  static Index position(Index row, Index col) noexcept;

  Buffer values_;
  Form form_ = Form::factor;
};

}  // namespace gaussprop::gp
