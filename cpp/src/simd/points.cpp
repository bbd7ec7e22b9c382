#include "simd/points.hpp"

#include <utility>

#include "simd/exp.hpp"
#include "simd/panels.hpp"

namespace gaussprop::simd {
namespace GAUSSPROP_ISA {
namespace {

void sight(Index count, Index dims, Index rank, const double* x, const double* beta,
           const double* mean, const double* inverse_lengthscales, const double* g, const double* z,
           double log_det, const Sighting& out) {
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
  for (Index at = 0; at < count; at += kLanes) {
    const Vec q = exp_above(load(out.q + at), -kNegligible);
    store(out.q + at, q);
    store(out.beta_q + at, q * load(beta + at));
  }
}

double tilt(Index count, Index dims, Index rank, const Sighting& in, const double* beta,
            const double* b, double shift, const ProductSide& out) {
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
      store(out.w + at, 0.5 * (square - load(in.kappa + at)) + shift);
    }
    out.reach[panel / kPanel] = __builtin_sqrt(largest(longest));
  }
  Vec gain{};
  for (Index at = 0; at < count; at += kLanes) {
    // w <= 1, so only a dropped point can meet this bound.
    const Exponential e(min(load(out.w + at), splat(2 * kNegligible)));
    const Vec w = load(in.q + at) * e.exp();
    store(out.w + at, w);
    store(out.beta_w + at, w * load(beta + at));
    gain += load(in.beta_q + at) * e.expm1();
  }
  return sum(gain);
}

void transform(Index count, const double* matrix, Index rows, Index cols, const double* in,
               double* out) {
  for (Index at = 0; at < count; at += kLanes) {
    double* to = out + locate(at, rows);
    multiply(matrix, rows, cols, in + locate(at, cols),
             [&](Index row, Vec value) { store(to + row * kPanel, value); });
  }
}

/// Lanes from `first` on of a and of b, in turn.
template <int first, int... lane>
Vec interleave(Vec a, Vec b, std::integer_sequence<int, lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (lane % 2 * kLanes + first + lane / 2)...);
#else
  return __builtin_shuffle(a, b, Bits{(lane % 2 * kLanes + first + lane / 2)...});
#endif
}

void weighted_rows(Index count, const double* x, Index dims, const double* weight, double* out) {
  constexpr auto kEach = std::make_integer_sequence<int, kLanes>();
  const Index stride = padded(dims);
  for (Index at = 0; at < count; at += kLanes) {
    for (Index first = 0; first < stride; first += kLanes) {
      Vec square[kLanes], shuffled[kLanes];
      for (Index k = 0; k < kLanes; ++k) {
        square[k] =
            first + k < dims ? load(x + locate(at, dims, first + k)) * load(weight + at) : Vec{};
      }
      // Enough perfect shuffles make a transpose.
#pragma GCC unroll 3
      for (Index round = 1; round < kLanes; round *= 2) {
        for (Index k = 0; k < kLanes / 2; ++k) {
          shuffled[2 * k] = interleave<0>(square[k], square[k + kLanes / 2], kEach);
          shuffled[2 * k + 1] = interleave<kLanes / 2>(square[k], square[k + kLanes / 2], kEach);
        }
        for (Index k = 0; k < kLanes; ++k) square[k] = shuffled[k];
      }
      for (Index k = 0; k < kLanes; ++k) store(out + (at + k) * stride + first, square[k]);
    }
  }
}

/// out[k] = the sum over points of x[k] factor(point), for the first `used` of x's numbers.
template <class Factor>
void sum_products(Index count, const double* x, Index dims, Index used, Factor factor,
                  double* out) {
  in_groups(used, [&](auto size, Index first) {
    constexpr int kSize = decltype(size)::value;
    Vec sums[kSize] = {};
    for (Index at = 0; at < count; at += kLanes) {
      const Vec common = factor(at);
      const double* own = x + locate(at, dims) + first * kPanel;
      for (int k = 0; k < kSize; ++k) sums[k] += common * load(own + k * kPanel);
    }
    for (int k = 0; k < kSize; ++k) out[first + k] = sum(sums[k]);
  });
}

void sum_outer(Index count, const double* x, Index x_dims, const double* y, Index y_dims,
               double* out) {
  for (Index col = 0; col < y_dims; ++col) {
    const auto factor = [&](Index at) { return load(y + locate(at, y_dims) + col * kPanel); };
    sum_products(count, x, x_dims, x_dims, factor, out + col * x_dims);
  }
}

void sum_squares(Index count, const double* x, Index dims, const double* weight, double* out) {
  for (Index col = 0; col < dims; ++col) {
    const auto factor = [&](Index at) {
      return load(x + locate(at, dims) + col * kPanel) * load(weight + at);
    };
    sum_products(count, x, dims, col + 1, factor, out + col * dims);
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
