#include "gp/kernels/points.hpp"

#include "gp/kernels/panels.hpp"
#include "simd/exp.hpp"
#include "simd/shuffles.hpp"

namespace gaussprop::simd {
namespace GAUSSPROP_ISA {
namespace {

template <class Dims, class Rank>
[[gnu::noinline]] void place(Index count, Dims dims, Rank rank, const double* x, const double* mean,
                             const double* inverse_lengthscales, const double* g, const double* z,
                             double log_det, const Sighting out) {
  for (Index at = 0; at < count; at += kLanes) {
    double* nu = out.nu + locate(at, 1 + dims) + kPanel;
    double* whitened = out.z + locate(at, rank);
    store(nu - kPanel, splat(1));
    for (Index d = 0; d < dims; ++d) {
      store(nu + d * kPanel, (load(x + d * count + at) - mean[d]) * inverse_lengthscales[d]);
    }
    // nu' (I + G G')^-1 nu as a sum of squares, which keeps its digits for a wide input.
    Vec distance{}, kappa{};
    multiply(z, rank, dims, nu, [&](Index k, Vec value) {
      store(whitened + k * kPanel, value);
      distance += value * value;
    });
    multiply(g, dims, rank, whitened, [&](Index d, Vec value) {
      const Vec own = load(nu + d * kPanel);
      distance += (own - value) * (own - value);
      kappa += own * value;
    });
    const Vec log_q = -0.5 * (distance + log_det);
    const auto kept = log_q > -kNegligible;
    for (Index d = 0; d < dims; ++d) store(nu + d * kPanel, kept ? load(nu + d * kPanel) : Vec{});
    for (Index k = 0; k < rank * kPanel; k += kPanel) {
      store(whitened + k, kept ? load(whitened + k) : Vec{});
    }
    store(out.log_q + at, kept ? log_q : Vec{});
    store(out.kappa + at, kept ? kappa : Vec{});
    store(out.q + at, log_q);
  }
}

void sight(Index count, Index dims, Index rank, const double* x, const double* beta,
           const double* mean, const double* inverse_lengthscales, const double* g, const double* z,
           double log_det, const Sighting& out) {
  with_shape(dims, rank, [&](auto rows, auto cols) {
    place(count, rows, cols, x, mean, inverse_lengthscales, g, z, log_det, out);
  });
  for (Index at = 0; at < count; at += kLanes) {
    const Vec q = exp_above(load(out.q + at), -kNegligible);
    store(out.q + at, q);
    store(out.beta_q + at, q * load(beta + at));
  }
}

/// Leaves u in w, and |a|^2 in beta_w.
template <class Dims, class Rank>
[[gnu::noinline]] void project(Index count, Dims dims, Rank rank, const Sighting in,
                               const double* b, double shift, const ProductSide out) {
  for (Index panel = 0; panel < count; panel += kPanel) {
    Vec longest{};
    for (Index at = panel; at < panel + kPanel; at += kLanes) {
      double* a = out.a + locate(at, rank);
      Vec square{};
      multiply(b, rank, dims, in.nu + locate(at, 1 + dims) + kPanel, [&](Index k, Vec value) {
        store(a + k * kPanel, value);
        square += value * value;
      });
      longest = max(longest, square);
      store(out.beta_w + at, square);
      store(out.w + at, 0.5 * (square - load(in.kappa + at)) + shift);
    }
    out.reach[panel / kPanel] = __builtin_sqrt(largest(longest));
  }
}

Tilted tilt(Index count, Index dims, Index rank, const Sighting& in, const double* beta,
            const double* b, double shift, const ProductSide& out) {
  with_shape(dims, rank,
             [&](auto rows, auto cols) { project(count, rows, cols, in, b, shift, out); });
  Vec gain{}, heaviest{};
  for (Index at = 0; at < count; at += kLanes) {
    // w <= 1, so only a dropped point can meet this bound.
    const Exponential e(min(load(out.w + at), splat(2 * kNegligible)));
    const Vec w = load(in.q + at) * e.exp();
    heaviest = max(heaviest, w * w * load(out.beta_w + at));
    store(out.w + at, w);
    store(out.beta_w + at, w * load(beta + at));
    gain += load(in.beta_q + at) * e.expm1();
  }
  return {sum(gain), largest(heaviest)};
}

void transform(Index count, const double* matrix, Index rows, Index cols, const double* in,
               double* out) {
  const auto apply = [&](auto height, auto width) {
    for (Index at = 0; at < count; at += kLanes) {
      double* to = out + locate(at, height);
      multiply(matrix, height, width, in + locate(at, width),
               [&](Index row, Vec value) { store(to + row * kPanel, value); });
    }
  };
  rows == 1 ? apply(Size<1>{}, cols) : with_shape(rows, cols, apply);
}

void weighted_rows(Index count, const double* x, Index dims, const double* weight, double* out) {
  const Index stride = padded(dims);
  for (Index at = 0; at < count; at += kLanes) {
    for (Index first = 0; first < stride; first += kLanes) {
      Vec square[kLanes];
      for (Index k = 0; k < kLanes; ++k) {
        square[k] =
            first + k < dims ? load(x + locate(at, dims, first + k)) * load(weight + at) : Vec{};
      }
      transpose(square);
      for (Index k = 0; k < kLanes; ++k) store(out + (at + k) * stride + first, square[k]);
    }
  }
}

/// A kRows by kCols block of the sum over points of x y', times `weight` if kWeighted. x and y
/// point to their first numbers in it.
template <int kRows, int kCols, bool kWeighted>
[[gnu::noinline]] void sum_block(Index count, const double* x, Index x_dims, const double* y,
                                 Index y_dims, const double* weight, double* out) {
  Vec sums[kCols][kRows] = {};
  for (Index at = 0; at < count; at += kLanes) {
    Vec factors[kCols];
#pragma GCC unroll 3
    for (int col = 0; col < kCols; ++col) {
      factors[col] = load(y + locate(at, y_dims, col));
      if (kWeighted) factors[col] *= load(weight + at);
    }
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Vec own = in_register(load(x + locate(at, x_dims, row)));
#pragma GCC unroll 3
      for (int col = 0; col < kCols; ++col) sums[col][row] += own * factors[col];
    }
  }
#pragma GCC unroll 3
  for (int col = 0; col < kCols; ++col) {
    const Vec totals = sum_each<kRows>(sums[col]);
    __builtin_memcpy(out + col * x_dims, &totals, kRows * sizeof(double));
  }
}

/// With kSquares, the sum is weighted, and blocks below the diagonal are left out.
template <bool kSquares>
void sum_blocks(Index count, const double* x, Index x_dims, const double* y, Index y_dims,
                const double* weight, double* out) {
  in_even_groups<3>(y_dims, [&](auto cols, Index col) {
    in_even_groups<kLanes>(kSquares ? col + cols : x_dims, [&](auto rows, Index row) {
      sum_block<decltype(rows)::value, decltype(cols)::value, kSquares>(
          count, x + row * kPanel, x_dims, y + col * kPanel, y_dims, weight,
          out + col * x_dims + row);
    });
  });
}

void sum_outer(Index count, const double* x, Index x_dims, const double* y, Index y_dims,
               double* out) {
  sum_blocks<false>(count, x, x_dims, y, y_dims, nullptr, out);
}

void sum_squares(Index count, const double* x, Index dims, const double* weight, double* out) {
  sum_blocks<true>(count, x, dims, x, dims, weight, out);
  for (Index col = 0; col < dims; ++col) {
    for (Index row = 0; row < col; ++row) out[row * dims + col] = out[col * dims + row];
  }
}

}  // namespace
}  // namespace GAUSSPROP_ISA

template <>
const Points& table<Points, Isa::GAUSSPROP_ISA>() noexcept {
  using namespace GAUSSPROP_ISA;
  static constexpr Points kTable{sight, tilt, transform, weighted_rows, sum_outer, sum_squares};
  return kTable;
}

}  // namespace gaussprop::simd
