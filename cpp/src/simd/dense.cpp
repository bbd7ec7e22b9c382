#include "simd/dense.hpp"

// GCC 12 mistakes the undefined vectors in its own AVX-512 intrinsics for uninitialised ones.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

#include <Eigen/Core>

#include "simd/vec.hpp"

namespace gaussprop::simd {
namespace GAUSSPROP_ISA {
namespace {

using Stride = Eigen::OuterStride<>;

Eigen::Map<Eigen::MatrixXd, 0, Stride> map(Block a) {
  return {a.data, a.rows, a.cols, Stride(a.stride)};
}

Eigen::Map<const Eigen::MatrixXd, 0, Stride> map(ConstBlock a) {
  return {a.data, a.rows, a.cols, Stride(a.stride)};
}

template <class Matrix, class Use>
void with_side(const Matrix& a, Side side, Use use) {
  side == Side::plain ? use(a) : use(a.transpose());
}

void add_product(double alpha, ConstBlock a, Side a_side, ConstBlock b, Side b_side, Block c) {
  const FlushDenormals flush;
  with_side(map(a), a_side, [&](const auto& left) {
    with_side(map(b), b_side, [&](const auto& right) { map(c).noalias() += alpha * left * right; });
  });
}

void add_square(double alpha, ConstBlock a, Side side, Block c) {
  const FlushDenormals flush;
  with_side(map(a), side, [&](const auto& factor) {
    map(c).selfadjointView<Eigen::Lower>().rankUpdate(factor, alpha);
  });
}

template <int where>
void solve(ConstBlock l, Side side, Block b) {
  const FlushDenormals flush;
  const auto matrix = map(l);
  with_side(matrix.triangularView<Eigen::Lower>(), side,
            [&](const auto& triangle) { triangle.template solveInPlace<where>(map(b)); });
}

}  // namespace
}  // namespace GAUSSPROP_ISA

template <>
const Dense& table<Dense, Isa::GAUSSPROP_ISA>() noexcept {
  using namespace GAUSSPROP_ISA;
  static constexpr Dense kTable{add_product, add_square, solve<Eigen::OnTheLeft>,
                                solve<Eigen::OnTheRight>};
  return kTable;
}

}  // namespace gaussprop::simd
