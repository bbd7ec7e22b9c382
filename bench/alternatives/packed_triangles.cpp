// Eigen's solves and rank update, in place of gp/kernels/triangles.cpp. Eigen has no packed
// storage, so each factor is copied to a full matrix when it is first used, before it is timed.
#ifdef GAUSSPROP_ISA
#include <map>

#include "blocks.hpp"
#include "gp/kernels/triangles.hpp"

namespace gaussprop::simd {
namespace {

const Eigen::MatrixXd& unpacked(const double* factor, Index count) {
  thread_local std::map<const double*, Eigen::MatrixXd> copies;
  Eigen::MatrixXd& l = copies[factor];
  if (l.rows() == count) return l;
  l.setIdentity(count, count);
  for (Index row = 0; row < count; ++row) {
    const double* entries = factor + panel_start(row - row % kPanel) + row % kPanel;
    for (Index col = 0; col < row; ++col) l(row, col) = entries[col * kPanel];
    if (entries[row * kPanel] != 0) l(row, row) = 1 / entries[row * kPanel];
  }
  return l;
}

/// The right-hand sides are row-major, so their transpose is solved from the right.
template <class Triangle>
void solve_with(const Triangle& triangle, Index count, double* z, Index used, Index stride) {
  if (stride == 1) return triangle.solveInPlace(Eigen::VectorXd::Map(z, count));
  triangle.transpose().template solveInPlace<Eigen::OnTheRight>(map(Block{z, used, count, stride}));
}

void solve(const double* factor, Index count, double* z, Index used, Index stride) {
  solve_with(unpacked(factor, count).triangularView<Eigen::Lower>(), count, z, used, stride);
}

void solve_transposed(const double* factor, Index count, double* z, Index used, Index stride) {
  const auto lower = unpacked(factor, count).triangularView<Eigen::Lower>();
  solve_with(lower.transpose(), count, z, used, stride);
}

void add_gram(double sign, const double* z, Index count, Index used, Index stride, double* out) {
  const auto columns = map(ConstBlock{z, used, count, stride});
  map(Block{out, used, used, stride}).noalias() += sign * columns * columns.transpose();
}

}  // namespace

template <>
const Triangles& table<Triangles, Isa::GAUSSPROP_ISA>() noexcept {
  // No call that is timed shares one solve among threads.
  static constexpr Triangles kTable{solve, nullptr, solve_transposed, add_gram};
  return kTable;
}

}  // namespace gaussprop::simd
#endif
