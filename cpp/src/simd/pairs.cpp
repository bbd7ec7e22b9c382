#include "simd/pairs.hpp"

#include "simd/exp.hpp"
#include "simd/panels.hpp"
#include "simd/triangles.hpp"

namespace gaussprop::simd {
namespace GAUSSPROP_ISA {
namespace {

// A tile is one panel of rows by kLanes columns: eight vectors on every instruction set, which is
// enough independent work to hide the latency of a multiply-add. Vector k holds part k % kVectors
// of column k / kVectors.
constexpr int kTile = 8;
using Tile = Vec[kTile];

/// Columns between two passes over the margins' features, so that their terms stay in cache.
constexpr Index kStrip = 64;

[[gnu::always_inline]] inline Vec row_part(const double* panel, int k) {
  return load(panel + k % kVectors * kLanes);
}

[[gnu::always_inline]] inline void dot_products(const PairLoop& loop, Index row, Index col,
                                                Tile& x) {
  const double* a = loop.rows.coordinates + row * loop.dims;
  const double* b = loop.cols.coordinates + locate(col, loop.dims);
  for (int k = 0; k < kTile; ++k) x[k] = row_part(a, k) * b[k / kVectors];
  for (Index d = kPanel; d < loop.dims * kPanel; d += kPanel) {
    for (int k = 0; k < kTile; ++k) x[k] += row_part(a + d, k) * b[d + k / kVectors];
  }
}

// Each way to make a tile's terms sets g = g(x), and linear = exp(x) - 1 - g(x).

/// The product form, where a bound on x lets a polynomial do without range reduction.
struct SmallProducts {
  const Polynomial& h;

  [[gnu::always_inline]] void operator()(const PairLoop& loop, Index row, Index col, Tile& g,
                                         Tile& x) const {
    dot_products(loop, row, col, x);
    for (int k = 0; k < kTile; ++k) {
      g[k] = x[k] * h.coefficients[h.degree] + h.coefficients[h.degree - 1];
    }
    for (int power = h.degree - 2; power >= 0; --power) {
      for (int k = 0; k < kTile; ++k) g[k] = g[k] * x[k] + h.coefficients[power];
    }
    for (int k = 0; k < kTile; ++k) g[k] *= x[k] * x[k];
  }
};

struct Products {
  [[gnu::always_inline]] void operator()(const PairLoop& loop, Index row, Index col, Tile& g,
                                         Tile& x) const {
    dot_products(loop, row, col, x);
    for (int k = 0; k < kTile; ++k) g[k] = Exponential(x[k]).expm1_minus_x();
  }
};

struct Distances {
  [[gnu::always_inline]] void operator()(const PairLoop& loop, Index row, Index col, Tile& g,
                                         Tile& linear) const {
    const double* a = loop.rows.coordinates + row * loop.dims;
    const double* b = loop.cols.coordinates + locate(col, loop.dims);
    for (int k = 0; k < kTile; ++k) {
      g[k] = row_part(loop.rows.offset + row, k) + loop.cols.offset[col + k / kVectors];
    }
    for (Index d = 0; d < loop.dims * kPanel; d += kPanel) {
      for (int k = 0; k < kTile; ++k) {
        const Vec gap = row_part(a + d, k) - b[d + k / kVectors];
        g[k] -= gap * gap;
      }
    }
    for (int k = 0; k < kTile; ++k) {
      g[k] = Exponential(g[k]).expm1();
      linear[k] = Vec{};
    }
  }
};

/// Adds a strip of terms, times their columns' features, to the margins of one panel of rows.
void add_row_margins(const double* terms, Index first_col, Index cols, const PairMargins& margins,
                     Index row) {
  const Index dims = margins.dims;
  const double* row_weight = margins.row_weight + row;
  for (Index part = 0; part < kPanel; part += kLanes) {
    in_groups(dims, [&](auto size, Index first) {
      constexpr int kSize = decltype(size)::value;
      Vec sums[2][kSize] = {};
      const double* features = margins.features + first_col * dims + first * kPanel;
      for (Index col = 0; col < cols; col += kPanel, features += dims * kPanel) {
#pragma GCC unroll 8
        for (int c = 0; c < kPanel; ++c) {
          const Vec term = load(terms + (col + c) * kPanel + part);
          for (int k = 0; k < kSize; ++k) sums[c % 2][k] += term * features[k * kPanel + c];
        }
      }
      double* out = margins.rows + row * dims + first * kPanel + part;
      for (int k = 0; k < kSize; ++k, out += kPanel) {
        store(out, load(out) + (sums[0][k] + sums[1][k]) * load(row_weight + part));
      }
    });
  }
}

template <bool kMatrix, bool kMargins, class Terms>
[[gnu::noinline]] Vec sum_panel(const PairLoop loop, const PairMargins* margins, Index row,
                                Terms terms) {
  const Index end = kMatrix ? row + kPanel : loop.count;
  const double* matrix = kMatrix ? loop.matrix + panel_start(row) : nullptr;
  const double* row_weight = loop.rows.weight + row;
  double* col_sums = kMargins ? margins->work : nullptr;
  alignas(64) double strip[kMargins ? kStrip * kPanel : 1];
  Vec sums[4] = {};
  for (Index first = 0, last; first < end; first = last) {
    last = kMargins && first + kStrip < end ? first + kStrip : end;
    for (Index col = first; col < last; col += kLanes) {
      Tile g, linear;
      terms(loop, row, col, g, linear);
#pragma GCC unroll 8
      for (int k = 0; k < kTile; ++k) {
        const Index c = col + k / kVectors;
        Vec weight = splat(loop.cols.weight[c]);
        if (kMatrix) {
          if (k % kVectors == 0) __builtin_prefetch(matrix + c * kPanel + kAhead);
          weight *= row_part(matrix + c * kPanel, k);
        }
        sums[k % 4] += g[k] * weight;
        if (kMargins) {
          const Vec term = (g[k] + linear[k]) * weight;
          store(strip + (col - first) * kPanel + k * kLanes, term);
          double* col_sum = col_sums + c * kLanes;
          store(col_sum, load(col_sum) + term * row_part(row_weight, k));
        }
      }
    }
    if (kMargins) add_row_margins(strip, first, last - first, *margins, row);
  }
  Vec total{};
  for (int k = 0; k < 4; ++k) total += sums[k] * row_part(row_weight, k);
  return total;
}

template <bool kMatrix, bool kMargins>
double sum_panels(const PairLoop& loop, const PairMargins* margins) {
  Vec total{};
  double col_reach = 0;
  Index reached = 0;
  for (Index row = loop.first_row; row < loop.last_row; row += kPanel) {
    if (loop.form == PairForm::distance) {
      total += sum_panel<kMatrix, kMargins>(loop, margins, row, Distances{});
      continue;
    }
    for (; reached <= (kMatrix ? row : loop.count - 1) / kPanel; ++reached) {
      if (loop.cols.reach[reached] > col_reach) col_reach = loop.cols.reach[reached];
    }
    const double bound = loop.rows.reach[row / kPanel] * col_reach;
    if (loop.dims == 0 || (bound == 0 && loop.shortcuts)) continue;
    const Polynomial* h = loop.shortcuts ? polynomial_within(bound) : nullptr;
    total += h ? sum_panel<kMatrix, kMargins>(loop, margins, row, SmallProducts{*h})
               : sum_panel<kMatrix, kMargins>(loop, margins, row, Products{});
  }
  return sum(total);
}

double sum_terms(const PairLoop& loop) {
  return loop.matrix ? sum_panels<true, false>(loop, nullptr)
                     : sum_panels<false, false>(loop, nullptr);
}

double sum_with_margins(const PairLoop& loop, const PairMargins& margins) {
  for (Index col = 0; col < loop.count; ++col) store(margins.work + col * kLanes, Vec{});
  const double total = loop.matrix ? sum_panels<true, true>(loop, &margins)
                                   : sum_panels<false, true>(loop, &margins);
  for (Index col = 0; col < loop.count; ++col) {
    margins.cols[col] += sum(load(margins.work + col * kLanes));
  }
  return total;
}

}  // namespace
}  // namespace GAUSSPROP_ISA

template <>
const Pairs& table<Pairs, Isa::GAUSSPROP_ISA>() noexcept {
  static constexpr Pairs kTable{GAUSSPROP_ISA::sum_terms, GAUSSPROP_ISA::sum_with_margins};
  return kTable;
}

}  // namespace gaussprop::simd
