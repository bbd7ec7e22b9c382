#include "gp/kernels/powers.hpp"

#include "gp/kernels/panels.hpp"
#include "simd/shuffles.hpp"

namespace gaussprop::simd {
namespace GAUSSPROP_ISA {
namespace {

/// One number for each point of a block.
using Row = Vec[kPowerBlock / kLanes];

/// As many sums as stay in registers.
constexpr int kMostHeads = kLanes, kMostTails = 3;

/// out[places[t] + h] += the sum over points of heads[h] middle tails[t].
template <int kHeads, int kTails>
[[gnu::noinline]] void add_tile(Index vectors, const Row* heads, const Row& middle,
                                const Row* tails, const Index* places, double* out) {
  Vec sums[kTails][kHeads] = {};
  for (Index at = 0; at < vectors; ++at) {
    Vec rest[kTails];
    for (int t = 0; t < kTails; ++t) rest[t] = middle[at] * tails[t][at];
#pragma GCC unroll 8
    for (int h = 0; h < kHeads; ++h) {
      const Vec head = in_register(heads[h][at]);
      for (int t = 0; t < kTails; ++t) sums[t][h] += head * rest[t];
    }
  }
#pragma GCC unroll 3
  for (int t = 0; t < kTails; ++t) add_lanes<kHeads>(out + places[t], sum_each<kHeads>(sums[t]));
}

/// With a last variable that is always one, every monomial has the full degree. Written with its
/// variables in order, it is a head, a middle variable and a tail. For each middle variable, the
/// heads that may go before it and the tails that may follow are the first rows of two tables, and
/// their sums over points are a product of matrices.
class Tables {
 public:
  explicit Tables(const PowerSums& job)
      : job_(job),
        last_(job.variables),
        head_degree_(job.degree / 2),
        tail_degree_(job.degree - 1 - head_degree_),
        variables_(reinterpret_cast<Row*>(job.work)),
        heads_(variables_ + last_ + 1),
        tails_(heads_ + count(head_degree_, last_ + 1)) {
    // A monomial's number is the sum of count(k, d) over its variables d, where d is the k-th.
    Index* places = job.places;
    places[0] = 0;
    for (int k = 1; k <= tail_degree_ + 1; ++k) {
      extend(k, [&](Index to, Index from, Index d) {
        places[to] = places[from] + count(job.degree + 1 - k, last_ - d);
      });
    }
  }

  void add_block(Index first, Index vectors) {
    for (Index at = 0; at < vectors; ++at) {
      const Index point = first + at * kLanes;
      for (Index d = 0; d < last_; ++d) variables_[d][at] = load(job_.z + locate(point, last_, d));
      variables_[last_][at] = heads_[0][at] = splat(1);
      tails_[0][at] = load(job_.weight + point);
    }
    const auto tabulate = [&](Row* table, int degree, bool reversed) {
      for (int k = 1; k <= degree; ++k) {
        extend(k, [&](Index to, Index from, Index d) {
          // That is the product with one, in place.
          if (reversed && d == 0) return;
          const Row& factor = variables_[reversed ? last_ - d : d];
          for (Index at = 0; at < vectors; ++at) table[to][at] = table[from][at] * factor[at];
        });
      }
    };
    tabulate(heads_, head_degree_, false);
    tabulate(tails_, tail_degree_, true);

    for (Index d = 0; d <= last_; ++d) {
      const Index* places = job_.places + count(tail_degree_ + 1, last_ - d);
      in_even_groups<kMostHeads>(count(head_degree_, d + 1), [&](auto heads, Index head) {
        in_even_groups<kMostTails>(count(tail_degree_, last_ + 1 - d), [&](auto tails, Index tail) {
          add_tile<decltype(heads)::value, decltype(tails)::value>(
              vectors, heads_ + head, variables_[d], tails_ + tail, places + tail, job_.out + head);
        });
      });
    }
  }

 private:
  Index count(int degree, Index variables) const {
    return job_.counts[degree * job_.counts_stride + variables];
  }

  /// Calls use(to, from, d) where monomial `to` of this degree is monomial `from` of the one below,
  /// times variable d. It goes downwards, so that a table can be extended in place.
  template <class Use>
  [[gnu::always_inline]] void extend(int degree, Use use) const {
    for (Index d = last_; d >= 0; --d) {
      const Index first = count(degree, d);
      for (Index from = count(degree - 1, d + 1) - 1; from >= 0; --from) use(first + from, from, d);
    }
  }

  const PowerSums job_;
  Index last_;
  int head_degree_, tail_degree_;
  /// The tails take the variables in reverse, and include the weight.
  Row *variables_, *heads_, *tails_;
};

void add_sums(const PowerSums& job) {
  Tables tables(job);
  const Index blocks = (job.count + kPowerBlock - 1) / kPowerBlock, vectors = job.count / kLanes;
  const Index each = (vectors + blocks - 1) / blocks;
  for (Index first = 0; first < vectors; first += each) {
    tables.add_block(first * kLanes, first + each < vectors ? each : vectors - first);
  }
}

/// One number for each series of a Smoothing.
using Each = double __attribute__((vector_size(8 * kSmoothed)));

/// out[places[k]] -= value factors[k], for distinct places. Reads go ahead of writes in groups, as
/// a CPU may not start a read until it knows where each earlier write goes.
[[gnu::always_inline]] inline void subtract_scattered(Index count, const Each& value,
                                                      const Each* factors,
                                                      const std::int32_t* places, Each* out) {
  in_even_groups<5>(count, [&](auto size, Index first) {
    constexpr int kSize = decltype(size)::value;
    Each results[kSize], *targets[kSize];
    for (int k = 0; k < kSize; ++k) {
      targets[k] = out + places[first + k];
      results[k] = *targets[k] - value * factors[first + k];
    }
    for (int k = 0; k < kSize; ++k) *targets[k] = results[k];
  });
}

/// Horner's rule for the exponential, on polynomials cut at the degree.
void smooth(const Smoothing& given) {
  const Smoothing job = given;
  const Index v = job.variables;
  const auto count = [&](int k, Index variables) {
    return job.counts[k * job.counts_stride + variables];
  };
  const auto gather = [](const double* const* from, Index at, double factor, Each& to) {
    to = factor * Each{from[0][at], from[1][at], from[2][at], from[3][at]};
  };
  Each *factors = reinterpret_cast<Each*>(job.work), *out = factors + v * v;
  const auto reset = [&](int k) {
    const Index first = job.starts[k], from = count(job.degree, v + 1) - count(k, v + 1);
    for (Index at = 0, size = count(k, v); at < size; ++at) {
      gather(job.series, from + at, job.inverse_factorials[first + at], out[first + at]);
    }
  };
  Index quadratics = 0;
  for (Index d = 0; d < v; ++d) {
    for (Index e = 0; e <= d; ++e)
      gather(job.curvatures, d * v + e, e == d ? 0.5 : 1, factors[quadratics++]);
  }
  reset(0);
  reset(1);
  for (int step = job.degree / 2; step > 0; --step) {
    const double share = 1.0 / step;
    // Downwards, so that each degree is read before it is overwritten.
    for (int k = job.degree - 2 * step; k >= 0; --k) {
      reset(k + 2);
      for (Index alpha = job.starts[k], last = alpha + count(k, v); alpha < last; ++alpha) {
        subtract_scattered(quadratics, share * out[alpha], factors,
                           job.times_quadratics + alpha * job.quadratics_stride, out);
      }
    }
  }
  for (int k = 0; k <= job.degree; ++k) {
    for (Index alpha = job.starts[k], last = alpha + count(k, v); alpha < last; ++alpha) {
      const Each derivative = out[alpha] * job.factorials[alpha];
      for (Index lane = 0; lane < kSmoothed; ++lane) job.series[lane][alpha] = derivative[lane];
    }
  }
}

void differentiate_product(const ProductDerivatives& job) {
  const Index width = padded(job.variables);
  for (Index lane = 0; lane < job.variables; lane += kLanes) {
    const double *a = job.a.slopes + lane, *b = job.b.slopes + lane;
    // From the highest degree down, so that the small terms are summed first.
    Vec left{}, right{};
    for (Index alpha = job.high - 1; alpha >= 0; --alpha) {
      left += load(a + alpha * width) * (job.weights[alpha] * job.b.values[alpha]);
      right += load(b + alpha * width) * (job.weights[alpha] * job.a.values[alpha]);
    }
    store(job.gradient + lane, left + right);
    in_groups(job.variables, [&](auto size, Index first) {
      constexpr int kSize = decltype(size)::value;
      Vec sums[kSize] = {};
      for (Index alpha = job.low - 1; alpha >= 0; --alpha) {
        const double weight = job.weights[alpha];
        const double a_own = weight * job.a.values[alpha], b_own = weight * job.b.values[alpha];
        const Vec b_slope = 2 * weight * load(b + alpha * width);
        for (int k = 0; k < kSize; ++k) {
          const Index shifted = job.times[(first + k) * job.times_stride + alpha] * width;
          sums[k] += load(a + shifted) * b_own + load(b + shifted) * a_own +
                     b_slope * job.a.slopes[alpha * width + first + k];
        }
      }
      for (int k = 0; k < kSize; ++k) store(job.hessian + (first + k) * width + lane, sums[k]);
    });
  }
}

}  // namespace
}  // namespace GAUSSPROP_ISA

template <>
const Powers& table<Powers, Isa::GAUSSPROP_ISA>() noexcept {
  using namespace GAUSSPROP_ISA;
  static constexpr Powers kTable{differentiate_product, add_sums, smooth};
  return kTable;
}

}  // namespace gaussprop::simd
