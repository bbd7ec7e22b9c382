#include "base/dense.hpp"

#include <algorithm>
#include <cmath>

namespace gaussprop::dense {
namespace {

simd::Block block(Ref& a) { return {a.data(), a.rows(), a.cols(), a.outerStride()}; }
simd::ConstBlock block(const ConstRef& a) {
  return {a.data(), a.rows(), a.cols(), a.outerStride()};
}
const simd::Dense& kernels() { return simd::kernels<simd::Dense>(); }

/// Where Cholesky's recursion splits a triangle, so that nearly all its work is matrix products.
Index split(Index size) { return simd::padded(size / 2); }
constexpr Index kLeaf = 16;

}  // namespace

void add_product(double alpha, const ConstRef& a, simd::Side a_side, const ConstRef& b,
                 simd::Side b_side, Ref c) {
  kernels().add_product(alpha, block(a), a_side, block(b), b_side, block(c));
}

Matrix product(const ConstRef& a, simd::Side a_side, const ConstRef& b, simd::Side b_side) {
  Matrix c =
      Matrix::Zero(a_side == plain ? a.rows() : a.cols(), b_side == plain ? b.cols() : b.rows());
  add_product(1, a, a_side, b, b_side, c);
  return c;
}

void add_square(double alpha, const ConstRef& a, simd::Side side, Ref c) {
  if (a.size() > 0) kernels().add_square(alpha, block(a), side, block(c));
}

void solve(const ConstRef& l, simd::Side side, Ref b) {
  if (b.size() > 0) kernels().solve(block(l), side, block(b));
}

void solve_right(const ConstRef& l, simd::Side side, Ref b) {
  if (b.size() > 0) kernels().solve_right(block(l), side, block(b));
}

bool cholesky(Ref a) {
  const Index size = a.rows(), head = split(size), tail = size - head;
  if (size <= kLeaf) {
    for (Index k = 0; k < size; ++k) {
      for (Index j = 0; j < k; ++j) a.col(k).tail(size - k) -= a(k, j) * a.col(j).tail(size - k);
      if (!(a(k, k) > 0)) return false;
      a.col(k).tail(size - k) /= std::sqrt(a(k, k));
    }
    return true;
  }
  if (!cholesky(a.topLeftCorner(head, head))) return false;
  solve_right(a.topLeftCorner(head, head), transposed, a.bottomLeftCorner(tail, head));
  add_square(-1, a.bottomLeftCorner(tail, head), plain, a.bottomRightCorner(tail, tail));
  return cholesky(a.bottomRightCorner(tail, tail));
}

void invert_from_cholesky(Ref l) {
  const Index size = l.rows(), height = std::min<Index>(size, 24 * (1 + size / 400));
  Matrix storage(simd::padded(height), size);
  // U = l'^-1 goes in the upper triangle. Its rows need only the corner of l from there on.
  for (Index first = 0; first < size; first += height) {
    const Index rest = size - first;
    auto rows = storage.topLeftCorner(std::min(height, rest), rest);
    rows.setZero();
    rows.diagonal().setOnes();
    solve_right(l.bottomRightCorner(rest, rest), transposed, rows);
    l.block(first, first, rows.rows(), rest) = rows;
  }
  // Rows of U U' need only the columns of U from there on.
  for (Index first = 0; first < size; first += height) {
    const Index count = std::min(height, size - first);
    const auto u = l.rightCols(size - first);
    auto rows = storage.topLeftCorner(count, first + count);
    rows.setZero();
    add_product(1, u.middleRows(first, count), plain, u.topRows(first + count), transposed, rows);
    l.block(first, 0, count, first + count) = rows;
  }
}

}  // namespace gaussprop::dense
