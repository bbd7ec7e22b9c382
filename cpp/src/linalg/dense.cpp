#include "linalg/dense.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "linalg/kernels/dense.hpp"
#include "platform/interrupt.hpp"
#include "platform/parallel.hpp"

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

/// Work on fewer rows than this is too brief to share among threads or to interrupt.
constexpr Index kLarge = 128;

/// The rows of a large matrix fall into bands of this many, whatever the number of threads.
Index band_height(Index size) { return std::min<Index>({size, 24 * (1 + size / 400), 240}); }

/// Calls use(first row, rows, thread) for each band of rows [begin, end) of `size`.
template <class Use>
void for_each_band(Index size, Index begin, Index end, int threads, const Use& use) {
  const Index height = band_height(size);
  parallel_for((end - begin + height - 1) / height, threads, [&](Index band, int thread) {
    if (size >= kLarge) check_interrupt();
    const Index first = begin + band * height;
    use(first, std::min(height, end - first), thread);
  });
}

}  // namespace

void add_product(double alpha, const ConstRef& a, simd::Op a_op, const ConstRef& b, simd::Op b_op,
                 Ref c) {
  kernels().add_product(alpha, block(a), a_op, block(b), b_op, block(c));
}

Matrix product(const ConstRef& a, simd::Op a_op, const ConstRef& b, simd::Op b_op) {
  Matrix c = Matrix::Zero(a_op == plain ? a.rows() : a.cols(), b_op == plain ? b.cols() : b.rows());
  add_product(1, a, a_op, b, b_op, c);
  return c;
}

void add_square(double alpha, const ConstRef& a, simd::Op op, Ref c) {
  if (a.size() > 0) kernels().add_square(alpha, block(a), op, block(c));
}

void solve(const ConstRef& l, simd::Op op, Ref b) {
  if (b.size() > 0) kernels().solve(block(l), op, block(b));
}

void solve_right(const ConstRef& l, simd::Op op, Ref b) {
  if (b.size() > 0) kernels().solve_right(block(l), op, block(b));
}

bool cholesky(Ref a, int threads) {
  const Index size = a.rows(), head = split(size), tail = size - head;
  if (size <= kLeaf) {
    for (Index k = 0; k < size; ++k) {
      for (Index j = 0; j < k; ++j) a.col(k).tail(size - k) -= a(k, j) * a.col(j).tail(size - k);
      if (!(a(k, k) > 0)) return false;
      a.col(k).tail(size - k) /= std::sqrt(a(k, k));
    }
    return true;
  }
  auto corner = a.topLeftCorner(head, head), below = a.bottomLeftCorner(tail, head),
       rest = a.bottomRightCorner(tail, tail);
  if (!cholesky(corner, threads)) return false;
  if (tail < kLarge) {
    solve_right(corner, transposed, below);
    add_square(-1, below, plain, rest);
  } else {
    for_each_band(size, 0, tail, threads, [&](Index first, Index count, int) {
      solve_right(corner, transposed, below.middleRows(first, count));
    });
    for_each_band(size, 0, tail, threads, [&](Index first, Index count, int) {
      const auto rows = below.middleRows(first, count);
      add_product(-1, rows, plain, below.topRows(first), transposed,
                  rest.block(first, 0, count, first));
      add_square(-1, rows, plain, rest.block(first, first, count, count));
    });
  }
  return cholesky(rest, threads);
}

void invert_from_cholesky(Ref l, int threads) {
  const Index size = l.rows(), height = band_height(size);
  if (size < 2 * kLarge) threads = 1;
  std::vector<Matrix> storage(threads);
  for (Matrix& own : storage) own.resize(simd::padded(height), size);
  // U = l'^-1 goes in the upper triangle. Its rows need only the corner of l from there on, so a
  // band is stored once all those before it are done.
  for (Index begin = 0; begin < size; begin += threads * height) {
    const Index end = std::min(size, begin + threads * height);
    const auto band = [&](Index first) {
      return storage[(first - begin) / height].topLeftCorner(std::min(height, size - first),
                                                             size - first);
    };
    for_each_band(size, begin, end, threads, [&](Index first, Index, int) {
      auto rows = band(first);
      rows.setZero();
      rows.diagonal().setOnes();
      solve_right(l.bottomRightCorner(rows.cols(), rows.cols()), transposed, rows);
    });
    for (Index first = begin; first < end; first += height) {
      const auto rows = band(first);
      l.block(first, first, rows.rows(), rows.cols()) = rows;
    }
  }
  // Rows of U U' need only the columns of U from there on, which no earlier band overwrites, and
  // none of its later rows.
  for_each_band(size, 0, size, threads, [&](Index first, Index count, int thread) {
    const auto u = l.rightCols(size - first);
    auto rows = storage[thread].topLeftCorner(count, first + count);
    rows.setZero();
    add_product(1, u.middleRows(first, count), plain, u.topRows(first + count), transposed, rows);
    l.block(first, 0, count, first + count) = rows;
  });
}

}  // namespace gaussprop::dense
