#include "gp/kernels/pairs.hpp"

#include "gp/kernels/substitution.hpp"
#include "simd/exp.hpp"
#include "simd/shuffles.hpp"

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

// Each way to make a tile's terms sets g = g(x), and for the product form x too.

/// Products, where a bound on x lets a polynomial do without range reduction. If it is
/// `monic`, the terms lack a factor `scale`, and its first step is an addition, for which
/// many CPUs have units to spare.
template <PairForm form, bool monic>
struct SmallProducts {
  static constexpr PairForm kForm = form;
  const Polynomial& h;
  double scale;
  /// For each doubling, two over the factor that the terms lack before it.
  double twos[Polynomial::kMaxDoublings];

  explicit SmallProducts(const Polynomial& polynomial)
      : h(polynomial), scale(monic ? h.coefficients[h.degree] : 1) {
    for (int step = 0; step < h.doublings; ++step, scale *= scale) twos[step] = 2 / scale;
  }

  [[gnu::always_inline]] void operator()(const PairLoop& loop, Index row, Index col, Tile& g,
                                         Tile& x) const {
    dot_products(loop, row, col, x);
    const double* c = monic ? h.monic : h.coefficients;
    for (int k = 0; k < kTile; ++k) g[k] = (monic ? x[k] : x[k] * c[h.degree]) + c[h.degree - 1];
    for (int power = h.degree - 2; power >= 0; --power) {
      for (int k = 0; k < kTile; ++k) g[k] = g[k] * x[k] + c[power];
    }
    for (int k = 0; k < kTile; ++k) g[k] *= form == PairForm::product ? x[k] * x[k] : x[k];
    for (int step = 0; form == PairForm::whole_product && step < h.doublings; ++step) {
      for (int k = 0; k < kTile; ++k) g[k] *= g[k] + twos[step];
    }
  }
};

template <PairForm form>
struct Products {
  static constexpr PairForm kForm = form;

  [[gnu::always_inline]] void operator()(const PairLoop& loop, Index row, Index col, Tile& g,
                                         Tile& x) const {
    dot_products(loop, row, col, x);
#pragma GCC unroll 8
    for (int k = 0; k < kTile; ++k) {
      const Exponential e(x[k]);
      g[k] = form == PairForm::product ? e.expm1_minus_x() : e.expm1();
    }
  }
};

struct Distances {
  static constexpr PairForm kForm = PairForm::distance;

  [[gnu::always_inline]] void operator()(const PairLoop& loop, Index row, Index col, Tile& g,
                                         Tile&) const {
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
#pragma GCC unroll 8
    for (int k = 0; k < kTile; ++k) g[k] = Exponential(g[k]).expm1();
  }
};

/// Adds a strip of terms, times their columns' features after the first, to the margins of one
/// panel of rows.
void add_row_margins(const double* terms, Index first_col, Index cols, const PairMargins& margins,
                     Index row) {
  const Index dims = margins.dims;
  const double* row_weight = margins.row_weight + row;
  in_even_groups<12 / kVectors>(dims - 1, [&](auto size, Index first) {
    // Two columns at a time, where one would leave too few sums to keep the arithmetic busy.
    constexpr int kSize = decltype(size)::value, kWays = kSize * kVectors < 8 ? 2 : 1;
    Vec sums[kWays][kVectors][kSize] = {};
    const double* features = margins.features + first_col * dims + (1 + first) * kPanel;
    for (Index col = 0; col < cols; col += kPanel, features += dims * kPanel) {
#pragma GCC unroll 8
      for (int c = 0; c < kPanel; ++c) {
        for (int v = 0; v < kVectors; ++v) {
          const Vec term = load(terms + (col + c) * kPanel + v * kLanes);
          for (int k = 0; k < kSize; ++k) sums[c % kWays][v][k] += term * features[k * kPanel + c];
        }
      }
    }
    for (int v = 0; v < kVectors; ++v) {
      double* out = margins.rows + row * dims + (1 + first) * kPanel + v * kLanes;
#pragma GCC unroll 12
      for (int k = 0; k < kSize; ++k, out += kPanel) {
        const Vec total = kWays == 1 ? sums[0][v][k] : sums[0][v][k] + sums[kWays - 1][v][k];
        store(out, load(out) + total * load(row_weight + v * kLanes));
      }
    }
  });
}

/// Sums the first kRows of a panel. The compiler drops the work on the rest of each tile.
template <bool kMatrix, bool kMargins, Index kRows, class Terms>
[[gnu::noinline]] Vec sum_rows(const PairLoop& loop, const PairMargins* margins, Index row,
                               const Terms& terms) {
  constexpr bool kLinearApart = Terms::kForm == PairForm::product;
  const Index end = kMatrix ? row + kPanel : loop.count;
  const Index stop = !kMargins && loop.filled < end ? loop.filled : end;
  const double* matrix = kMatrix ? loop.matrix + panel_start(row) : nullptr;
  const double* next = kMatrix && loop.factor ? loop.factor + panel_start(end) : matrix;
  const double* row_weight = loop.rows.weight + row;
  double* col_sums = kMargins ? margins->work : nullptr;
  alignas(64) double strip[kMargins ? kStrip * kPanel : 1];
  Vec sums[4] = {}, row_sums[kVectors] = {};
  for (Index first = 0, last; first < stop; first = last) {
    last = kMargins && first + kStrip < stop ? first + kStrip : stop;
    for (Index col = first; col < last; col += kLanes) {
      Tile g, x;
      terms(loop, row, col, g, x);
#pragma GCC unroll 8
      for (int k = 0; k < kTile; ++k) {
        if (k % kVectors * kLanes >= kRows) continue;
        const Index c = col + k / kVectors;
        Vec weight = splat(loop.cols.weight[c]);
        if (kMatrix) {
          if (k % kVectors == 0) {
            __builtin_prefetch(matrix + c * kPanel + kPrefetchDistance);
            __builtin_prefetch(next + c * kPanel, 0, 2);
          }
          weight *= row_part(matrix + c * kPanel, k);
        }
        if (!kMargins || kLinearApart) sums[k % 4] += g[k] * weight;
        if (kMargins) {
          const Vec term = (kLinearApart ? g[k] + x[k] : g[k]) * weight;
          (kLinearApart ? row_sums[k % kVectors] : sums[k % 4]) += term;
          store(strip + (col - first) * kPanel + k * kLanes,
                Terms::kForm == PairForm::whole_product ? term + weight : term);
          double* col_sum = col_sums + c * kLanes;
          store(col_sum, load(col_sum) + term * row_part(row_weight, k));
        }
      }
    }
    if (kMargins) add_row_margins(strip, first, last - first, *margins, row);
  }
  Vec total{};
#pragma GCC unroll 4
  for (int k = 0; k < 4; ++k) {
    total += sums[k] * row_part(row_weight, k);
    if (!kLinearApart) row_sums[k % kVectors] += sums[k];
  }
  for (int v = 0; kMargins && v < kVectors; ++v) {
    double* out = margins->rows + row * margins->dims + v * kLanes;
    store(out, load(out) + row_sums[v] * row_part(margins->row_weight + row, v));
  }
  return total;
}

template <bool kMatrix, bool kMargins, class Terms>
Vec sum_panel(const PairLoop& loop, const PairMargins* margins, Index row, const Terms& terms) {
  constexpr Index kShort = kMargins || kVectors == 1 ? kPanel : kPanel / 2;
  return loop.filled - row <= kShort
             ? sum_rows<kMatrix, kMargins, kShort>(loop, margins, row, terms)
             : sum_rows<kMatrix, kMargins, kPanel>(loop, margins, row, terms);
}

template <bool kMatrix, bool kMargins, PairForm form>
double sum_panels(const PairLoop& loop, const PairMargins* margins) {
  Vec total{};
  double col_reach = 0;
  Index reached = 0;
  for (Index row = loop.first_row; row < loop.last_row; row += kPanel) {
    if (kMatrix && loop.factor) substitute<false>(loop.factor, row, 0, loop.count, loop.solved);
    if constexpr (form == PairForm::distance) {
      total += sum_panel<kMatrix, kMargins>(loop, margins, row, Distances{});
    } else {
      for (; reached <= (kMatrix ? row : loop.count - 1) / kPanel; ++reached) {
        if (loop.cols.reach[reached] > col_reach) col_reach = loop.cols.reach[reached];
      }
      const double bound = loop.rows.reach[row / kPanel] * col_reach;
      const bool sums_constant = kMargins && form == PairForm::whole_product;
      if (loop.dims == 0 || (bound == 0 && loop.shortcuts && !sums_constant)) continue;
      const Polynomial* h = form == PairForm::product ? polynomial_within(kPolynomials, bound)
                                                      : polynomial_within(kWholePolynomials, bound);
      if (h && loop.shortcuts) {
        const SmallProducts<form, !kMargins> terms(*h);
        total += terms.scale * sum_panel<kMatrix, kMargins>(loop, margins, row, terms);
      } else {
        total += sum_panel<kMatrix, kMargins>(loop, margins, row, Products<form>{});
      }
    }
  }
  return sum(total);
}

template <bool kMargins, PairForm form>
double sum_form(const PairLoop& loop, const PairMargins* margins) {
  return loop.matrix ? sum_panels<true, kMargins, form>(loop, margins)
                     : sum_panels<false, kMargins, form>(loop, margins);
}

template <bool kMargins>
double sum_loop(const PairLoop& loop, const PairMargins* margins) {
  if (loop.form == PairForm::product) return sum_form<kMargins, PairForm::product>(loop, margins);
  if (loop.form == PairForm::distance) return sum_form<kMargins, PairForm::distance>(loop, margins);
  return sum_form<kMargins, PairForm::whole_product>(loop, margins);
}

double sum_terms(const PairLoop& loop) { return sum_loop<false>(loop, nullptr); }

double sum_with_margins(const PairLoop& loop, const PairMargins& margins) {
  Vec* col_sums = reinterpret_cast<Vec*>(margins.work);
  for (Index col = 0; col < loop.count; ++col) col_sums[col] = Vec{};
  const double total = sum_loop<true>(loop, &margins);
  for (Index col = 0; col < loop.count; col += kLanes) {
    store(margins.cols + col, load(margins.cols + col) + sum_each<kLanes>(col_sums + col));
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
