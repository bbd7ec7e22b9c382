#pragma once

#include "base/buffer.hpp"
#include "linalg/dense.hpp"

namespace gaussprop::switching {

using dense::plain;
using dense::transposed;
using simd::padded;

/// This many frames take well under a second in any loop, and hide the cost of the check.
constexpr Index kFramesPerInterruptCheck = 128;

/// Matrices of one size, laid out for the kernels: column-major, with padded columns.
class Stack {
 public:
  /// A matrix in this layout, in the caller's memory.
  template <class Number>
  static auto map(Number* values, Index rows, Index cols) {
    return Matrix::Map(values, rows, cols, Eigen::OuterStride<>(padded(rows)));
  }

  Stack() = default;
  /// Every element, and the padding, starts as `fill`.
  Stack(Index count, Index rows, Index cols, double fill = 0)
      : rows_(rows), cols_(cols), values_(count * cols * padded(rows), fill) {}

  auto operator[](Index i) { return map(data(i), rows_, cols_); }
  auto operator[](Index i) const { return map(data(i), rows_, cols_); }
  double* data(Index i = 0) { return values_.data() + i * cols_ * padded(rows_); }
  const double* data(Index i = 0) const { return values_.data() + i * cols_ * padded(rows_); }

 private:
  Index rows_ = 0, cols_ = 0;
  Buffer values_;
};

/// A row-major array of `count` rows, as a matrix that has them as its columns.
inline Eigen::Map<const Matrix> columns(const double* rows, Index count, Index length) {
  return {rows, length, count};
}

inline Eigen::Map<Matrix> columns(Array& rows) {
  return {rows.data(), rows.shape[1], rows.shape[0]};
}

}  // namespace gaussprop::switching
