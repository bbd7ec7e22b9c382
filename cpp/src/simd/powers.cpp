#include "simd/powers.hpp"

#include "simd/panels.hpp"

namespace gaussprop::simd {
namespace GAUSSPROP_ISA {
namespace {

/// As many vectors of points as stay in registers.
constexpr int kMostVectors = kLanes == 8 ? 16 : 12;

/// The sums over kSize vectors of points. Every monomial is a quadratic one in its first two
/// variables, from a table, times a tail. Walking the tails depth first meets each degree's
/// monomials in their order, at the cost of little more than one multiply-add apiece.
template <int kSize>
class Walk {
 public:
  Walk(const PowerSums& sums, Index first)
      : degree_(sums.degree),
        linear_(reinterpret_cast<Row*>(sums.work)),
        quadratic_(linear_ + sums.variables),
        powers_(quadratic_ + sums.variables * (sums.variables + 1) / 2),
        tails_(powers_ + degree_) {
    Row* quadratic = quadratic_;
    for (Index d = 0; d < sums.variables; ++d) {
      for (int k = 0; k < kSize; ++k) {
        linear_[d][k] = load(sums.z + locate(first + k * kLanes, sums.variables, d));
      }
      for (Index e = 0; e <= d; ++e, ++quadratic) {
        for (int k = 0; k < kSize; ++k) (*quadratic)[k] = linear_[d][k] * linear_[e][k];
      }
    }
    for (int k = 0; k <= degree_; ++k) next_[k] = sums.out + sums.starts[k];

    Row& weight = tails_[0];
    Vec total{};
    for (int k = 0; k < kSize; ++k) total += weight[k] = load(sums.weight + first + k * kLanes);
    *next_[0] += sum(total);
    add_products(weight, linear_, sums.variables, next_[1]);
    add_products(weight, quadratic_, quadratic - quadratic_, next_[2]);
    if (degree_ == 2 || sums.variables == 0) return;
    for (int power = 0; power < degree_ - 2; ++power) {
      const Row& lower = power == 0 ? quadratic_[0] : powers_[power - 1];
      for (int k = 0; k < kSize; ++k) powers_[power][k] = lower[k] * linear_[0][k];
    }
    extend(1, sums.variables);
  }

 private:
  using Row = Vec[kSize];

  [[gnu::always_inline]] static void add_products(const Row& tail, const Row* heads, Index count,
                                                  double* out) {
    for (Index head = 0; head < count; ++head) {
      Vec halves[2] = {tail[0] * heads[head][0],
                       kSize > 1 ? tail[1 % kSize] * heads[head][1 % kSize] : Vec{}};
      for (int k = 2; k < kSize; ++k) halves[k % 2] += tail[k] * heads[head][k];
      out[head] += sum(halves[0] + halves[1]);
    }
  }

  /// Visits the tails of this length that put one of the first `variables` before the last one.
  void extend(int length, Index variables) {
    const Row& last = tails_[length - 1];
    // Only the first variable can come before itself, so that branch needs just its powers.
    for (int degree = length + 2; degree <= degree_; ++degree) {
      add_products(last, powers_ + (degree - length - 2), 1, next_[degree]++);
    }
    for (Index d = 1; d < variables; ++d) {
      Row tail;
      for (int k = 0; k < kSize; ++k) tail[k] = last[k] * linear_[d][k];
      const Index heads = (d + 1) * (d + 2) / 2;
      add_products(tail, quadratic_, heads, next_[length + 2]);
      next_[length + 2] += heads;
      if (length + 2 == degree_) continue;
      for (int k = 0; k < kSize; ++k) tails_[length][k] = tail[k];
      extend(length + 1, d + 1);
    }
  }

  int degree_;
  /// `powers_` are those of the first variable, from its cube on.
  Row *linear_, *quadratic_, *powers_, *tails_;
  double* next_[kMaxPower + 1];
};

template <int kSize>
void walk(const PowerSums& sums, Index first, Index vectors) {
  if (vectors == kSize) {
    Walk<kSize>(sums, first);
  } else if constexpr (kSize > 1) {
    walk<kSize - 1>(sums, first, vectors);
  }
}

void add_sums(const PowerSums& sums) {
  const Index vectors = sums.count / kLanes, blocks = (vectors + kMostVectors - 1) / kMostVectors;
  for (Index block = 0; block < blocks; ++block) {
    const Index first = vectors * block / blocks, last = vectors * (block + 1) / blocks;
    walk<kMostVectors>(sums, first * kLanes, last - first);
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
  static constexpr Powers kTable{GAUSSPROP_ISA::differentiate_product, GAUSSPROP_ISA::add_sums};
  return kTable;
}

}  // namespace gaussprop::simd
