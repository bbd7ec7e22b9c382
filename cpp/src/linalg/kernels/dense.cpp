#include "linalg/kernels/dense.hpp"

#include <utility>

#include "base/sizes.hpp"
#include "simd/vec.hpp"

// Models have a few hundred points, where a general library spends as long packing its operands
// and on its triangles' edges as it does multiplying. Here one register tile serves products and
// solves alike: a strip of the left operand is packed on the stack, and the right is read in place.
namespace gaussprop::simd {
namespace GAUSSPROP_ISA {
namespace {

/// The tile: three vectors of rows, by as many columns as the registers hold.
constexpr Index kRows = 3 * kLanes;
constexpr int kCols = kLanes == 8 ? 8 : 4;
/// A strip of kRows x kDepth stays in the first cache, and a kDepth x kWidth block in the second.
constexpr Index kDepth = 128, kWidth = 384;

Index lesser(Index a, Index b) { return a < b ? a : b; }

/// A matrix with any steps, which may be negative.
template <class Number>
struct Strided {
  Number* data;
  Index row_step, col_step;

  Number& operator()(Index row, Index col) const { return data[row * row_step + col * col_step]; }
  Strided from(Index row, Index col) const { return {&(*this)(row, col), row_step, col_step}; }
  operator Strided<const double>() const { return {data, row_step, col_step}; }
};
using In = Strided<const double>;
using Out = Strided<double>;

In view(ConstBlock a, Op op) {
  return op == Op::plain ? In{a.data, 1, a.stride} : In{a.data, a.stride, 1};
}

/// Calls use(Size<vectors>, first row, rows) for each strip of rows.
template <class Use>
void for_each_strip(Index first, Index rows, Use use) {
  for (; first < rows; first += kRows) {
    const Index count = lesser(kRows, rows - first);
    if (count > 2 * kLanes) {
      use(Size<3>{}, first, count);
    } else if (count > kLanes) {
      use(Size<2>{}, first, count);
    } else {
      use(Size<1>{}, first, count);
    }
  }
}

template <std::size_t... lane>
Vec gather(const double* const* starts, Index offset, std::index_sequence<lane...>) {
  return Vec{starts[lane][offset]...};
}

template <int kVecs>
void pack(In a, Index rows, Index cols, Vec* strip) {
  const int whole = a.row_step == 1 ? static_cast<int>(rows / kLanes) : 0;
  for (Index col = 0; col < cols; ++col) {
    for (int v = 0; v < kVecs; ++v) {
      if (v < whole) strip[col * kVecs + v] = load(&a(v * kLanes, col));
    }
  }
  for (int v = whole; v < kVecs; ++v) {
    // Rows past the end repeat the last, and are never stored.
    const double* starts[kLanes];
    for (Index k = 0; k < kLanes; ++k) starts[k] = &a(lesser(v * kLanes + k, rows - 1), 0);
    for (Index col = 0; col < cols; ++col) {
      strip[col * kVecs + v] = gather(starts, col * a.col_step, std::make_index_sequence<kLanes>());
    }
  }
}

/// Sets the sums to the strip times the first `cols` columns of b.
template <int kVecs>
[[gnu::always_inline]] inline void multiply_tile(const Vec* strip, Index depth, In b, Index cols,
                                                 Vec (&sums)[kCols][kVecs]) {
  const double* columns[kCols];
#pragma GCC unroll 8
  for (int col = 0; col < kCols; ++col) {
    columns[col] = &b(0, lesser(col, cols - 1));
    for (int v = 0; v < kVecs; ++v) sums[col][v] = Vec{};
  }
  for (Index k = 0; k < depth; ++k, strip += kVecs) {
    // The next tile's share of this row, which the CPU cannot foresee where rows are pages apart.
    __builtin_prefetch(columns[kCols - 1] + kCols * b.col_step + k * b.row_step, 0, 2);
#pragma GCC unroll 8
    for (int col = 0; col < kCols; ++col) {
      const double factor = columns[col][k * b.row_step];
      for (int v = 0; v < kVecs; ++v) sums[col][v] += strip[v] * factor;
    }
  }
}

/// Adds to the entries of a tile of c that have row >= col + diagonal.
template <int kVecs>
[[gnu::noinline]] void add_tile(double alpha, const Vec* strip, Index depth, In b, Out c,
                                Index rows, Index cols, Index diagonal) {
  Vec sums[kCols][kVecs];
  multiply_tile(strip, depth, b, cols, sums);
  const int whole = c.row_step == 1 ? static_cast<int>(rows / kLanes) : 0;
  Vec lane{};
  for (Index k = 0; k < kLanes; ++k) lane[k] = static_cast<double>(k);
#pragma GCC unroll 8
  for (int col = 0; col < kCols; ++col) {
    if (col >= cols) break;
#pragma GCC unroll 3
    for (int v = 0; v < kVecs; ++v) {
      const Index first = v * kLanes, skipped = col + diagonal - first;
      const Vec sum = sums[col][v];
      if (v < whole) {
        const Vec old = load(&c(first, col)), changed = old + alpha * sum;
        store(&c(first, col),
              skipped <= 0 ? changed : (lane >= static_cast<double>(skipped) ? changed : old));
        continue;
      }
      double values[kLanes];
      store(values, sum);
      for (Index k = skipped > 0 ? skipped : 0; k < lesser(kLanes, rows - first); ++k) {
        c(first + k, col) += alpha * values[k];
      }
    }
  }
}

/// c += alpha a b, or only its lower triangle.
void multiply_add(double alpha, In a, In b, Out c, Index rows, Index cols, Index depth,
                  bool lower) {
  Vec strip[3 * kDepth];
  for (Index left = 0; left < cols; left += kWidth) {
    for (Index k = 0; k < depth; k += kDepth) {
      const Index deep = lesser(kDepth, depth - k);
      for_each_strip(lower ? left : 0, rows, [&](auto size, Index top, Index count) {
        constexpr int kVecs = decltype(size)::value;
        pack<kVecs>(a.from(top, k), count, deep, strip);
        const Index right = lesser(left + kWidth, lower ? top + count : cols);
        for (Index col = left; col < right; col += kCols) {
          add_tile<kVecs>(alpha, strip, deep, b.from(k, col), c.from(top, col), count,
                          lesser(kCols, right - col), lower ? col - top : -kCols);
        }
      });
    }
  }
}

/// Solves for the strip's columns from `first`, at most a tile of them, given those before.
template <int kVecs>
[[gnu::noinline]] void solve_tile(Vec* strip, In u, const double* reciprocals, Index first,
                                  Index cols) {
  Vec sums[kCols][kVecs];
  multiply_tile(strip, first, u.from(0, first), cols, sums);
#pragma GCC unroll 8
  for (int col = 0; col < kCols; ++col) {
    if (col >= cols) break;
    Vec* x = strip + (first + col) * kVecs;
    for (int v = 0; v < kVecs; ++v) x[v] = (x[v] - sums[col][v]) * reciprocals[first + col];
#pragma GCC unroll 8
    for (int later = col + 1; later < kCols; ++later) {
      const double factor = u(first + col, first + lesser(later, cols - 1));
      for (int v = 0; v < kVecs; ++v) sums[later][v] += x[v] * factor;
    }
  }
}

/// b = b u^-1, for the upper triangle u.
void divide(In u, Out b, Index rows, Index size) {
  if (size > kDepth) {
    const Index head = (size / 2 + kDepth - 1) / kDepth * kDepth;
    divide(u, b, rows, head);
    multiply_add(-1, b, u.from(0, head), b.from(0, head), rows, size - head, head, false);
    divide(u.from(head, head), b.from(0, head), rows, size - head);
    return;
  }
  Vec strip[3 * kDepth];
  double reciprocals[kDepth];
  for (Index col = 0; col < size; ++col) reciprocals[col] = 1 / u(col, col);
  for_each_strip(0, rows, [&](auto vectors, Index top, Index count) {
    constexpr int kVecs = decltype(vectors)::value;
    pack<kVecs>(b.from(top, 0), count, size, strip);
    for (Index col = 0; col < size; col += kCols) {
      solve_tile<kVecs>(strip, u, reciprocals, col, lesser(kCols, size - col));
    }
    const Index whole = b.row_step == 1 ? count / kLanes : 0;
    for (Index col = 0; col < size; ++col) {
      const Vec* x = strip + col * kVecs;
      for (int v = 0; v < kVecs; ++v) {
        if (v < whole) store(&b(top + v * kLanes, col), x[v]);
      }
      for (Index row = whole * kLanes; row < count; ++row) {
        b(top + row, col) = reinterpret_cast<const double*>(x)[row];
      }
    }
  });
}

/// b = b op(l)^-1. A lower triangle is an upper one, read from its far corner.
void divide_by(ConstBlock l, Op op, Out b, Index rows) {
  const FlushDenormals flush;
  const Index last = l.rows - 1;
  if (op == Op::transposed) return divide(view(l, op), b, rows, l.rows);
  divide({l.data + last * (1 + l.stride), -1, -l.stride}, {&b(0, last), b.row_step, -b.col_step},
         rows, l.rows);
}

Op other(Op op) { return op == Op::plain ? Op::transposed : Op::plain; }

void add_product(double alpha, ConstBlock a, Op a_op, ConstBlock b, Op b_op, Block c) {
  const FlushDenormals flush;
  multiply_add(alpha, view(a, a_op), view(b, b_op), {c.data, 1, c.stride}, c.rows, c.cols,
               a_op == Op::plain ? a.cols : a.rows, false);
}

void add_square(double alpha, ConstBlock a, Op op, Block c) {
  const FlushDenormals flush;
  multiply_add(alpha, view(a, op), view(a, other(op)), {c.data, 1, c.stride}, c.rows, c.cols,
               op == Op::plain ? a.cols : a.rows, true);
}

void solve(ConstBlock l, Op op, Block b) { divide_by(l, other(op), {b.data, b.stride, 1}, b.cols); }

void solve_right(ConstBlock l, Op op, Block b) { divide_by(l, op, {b.data, 1, b.stride}, b.rows); }

}  // namespace
}  // namespace GAUSSPROP_ISA

template <>
const Dense& table<Dense, Isa::GAUSSPROP_ISA>() noexcept {
  using namespace GAUSSPROP_ISA;
  static constexpr Dense kTable{add_product, add_square, solve, solve_right};
  return kTable;
}

}  // namespace gaussprop::simd
