#include "gp/kernels/spreads.hpp"

#include "base/sizes.hpp"
#include "linalg/householder.hpp"
#include "simd/shuffles.hpp"

namespace gaussprop::simd {
namespace GAUSSPROP_ISA {
namespace {

/// Fills a record of numbers or vectors, but for its log determinant. scale(vectors, d) gives entry
/// d of the group's `own` or `other`.
template <class T, class Dims, class Rank, class Scale>
void fill(Dims dims, Rank rank, const SpreadGroup& group, T* __restrict out, T* __restrict work,
          Scale scale) {
  const SpreadLayout at(dims, rank);
  const double* f = group.factor;
  T *h = out + at.scale, *g = out + at.g, *z = out + at.whitening;
  T *half = work, *c = work + dims * rank;
  for (Index d = 0; d < dims; ++d) {
    const T own = scale(group.own, d), other = scale(group.other, d);
    h[d] = householder::square_root(own * own + other * other);
    for (Index k = 0; k < rank; ++k) half[k * dims + d] = g[k * dims + d] = h[d] * f[k * dims + d];
  }
  out[at.trace] = householder::dot(dims * rank, g, g);
  householder::factor_identity_plus(dims, rank, half, c,
                                    [&](Index k, T excess) { out[at.excess + k] = excess; });

  for (Index entry = 0; entry < dims * rank; ++entry) half[entry] = f[entry] - T{};
  householder::solve_right_transposed(dims, rank, half, c);
  for (Index d = 0; d < dims; ++d) {
    const T own = scale(group.own, d), other = scale(group.other, d);
    for (Index k = 0; k < rank; ++k) {
      out[at.own_map + d * rank + k] = own * half[k * dims + d];
      out[at.other_map + d * rank + k] = other * half[k * dims + d];
    }
  }
  householder::solve_right(dims, rank, half, c);
  for (Index d = 0; d < dims; ++d) {
    for (Index k = 0; k < rank; ++k) z[d * rank + k] = h[d] * half[k * dims + d];
  }
  if (!group.precisions) return;
  for (Index d = 0; d < dims; ++d) {
    T* column = out + at.precision + d * dims;
    for (Index e = 0; e < dims; ++e) column[e] = T{} + (e == d ? 1.0 : 0.0);
    for (Index k = 0; k < rank; ++k) {
      householder::subtract_multiple(dims, z[d * rank + k], g + k * dims, column);
    }
  }
}

void set_log_det(const SpreadLayout& at, double* record) {
  householder::LogProduct determinant{0, 0};
  for (Index k = at.excess; k < at.scale; ++k) determinant.include(record[k]);
  record[at.log_det] = determinant.value();
}

void together(const SpreadGroup& group) {
  const SpreadLayout at(group.dims, group.rank);
  Vec* lanes = reinterpret_cast<Vec*>(group.work);
  const auto gather = [&](const double* const* vectors, Index d) {
    Vec value{};
#pragma GCC unroll 8
    for (Index k = 0; k < kLanes; ++k) value[k] = vectors[k][d];
    return value;
  };
  with_shape(group.dims, group.rank, [&](auto dims, auto rank) {
    fill(dims, rank, group, lanes, lanes + at.size, gather);
  });
  for (Index first = 0; first < (group.precisions ? at.size : at.precision); first += kLanes) {
    Vec square[kLanes];
#pragma GCC unroll 8
    for (Index k = 0; k < kLanes; ++k) square[k] = lanes[first + k];
    transpose(square);
#pragma GCC unroll 8
    for (Index k = 0; k < kLanes; ++k) store(group.out + k * at.size + first, square[k]);
  }
  for (Index k = 0; k < group.count; ++k) set_log_det(at, group.out + k * at.size);
}

void alone(const SpreadGroup& group) {
  fill(group.dims, group.rank, group, group.out, group.work,
       [](const double* const* vectors, Index d) { return vectors[0][d]; });
  set_log_det({group.dims, group.rank}, group.out);
}

}  // namespace
}  // namespace GAUSSPROP_ISA

template <>
const Spreads& table<Spreads, Isa::GAUSSPROP_ISA>() noexcept {
  using namespace GAUSSPROP_ISA;
  static constexpr Spreads kTable{kLanes, together, alone};
  return kTable;
}

}  // namespace gaussprop::simd
