#pragma once

#include <Eigen/Core>

#include "gaussprop/array.hpp"
#include "linalg/block.hpp"

// Eigen's dense algebra on the widest instruction set. Eigen expressions elsewhere in the core get
// only the baseline set. These may allocate, so real-time calls use linalg/small.hpp instead.
// What takes `threads`, at most max_threads(), gives the same result on any number, and can be
// interrupted on a large matrix. The rest runs on the calling thread.
namespace gaussprop {

using Matrix = Eigen::MatrixXd;
using Vector = Eigen::VectorXd;
using RowMatrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

namespace dense {

using Ref = Eigen::Ref<Matrix>;
using ConstRef = Eigen::Ref<const Matrix>;
constexpr simd::Op plain = simd::Op::plain, transposed = simd::Op::transposed;

/// c += alpha op(a) op(b).
void add_product(double alpha, const ConstRef& a, simd::Op, const ConstRef& b, simd::Op, Ref c);

/// op(a) op(b).
Matrix product(const ConstRef& a, simd::Op, const ConstRef& b, simd::Op);

/// The lower triangle of c += alpha op(a) op(a)'.
void add_square(double alpha, const ConstRef& a, simd::Op, Ref c);

/// b = op(l)^-1 b, for the lower triangle l.
void solve(const ConstRef& l, simd::Op, Ref b);

/// b = b op(l)^-1, for the lower triangle l.
void solve_right(const ConstRef& l, simd::Op, Ref b);

/// Replaces the lower triangle of `a` by its Cholesky factor, and leaves the rest alone. False if
/// `a` is not positive definite.
[[nodiscard]] bool cholesky(Ref a, int threads = 1);

/// Replaces the Cholesky factor l, in the lower triangle, by the lower triangle of (l l')^-1.
/// Overwrites the upper triangle too.
void invert_from_cholesky(Ref l, int threads = 1);

}  // namespace dense
}  // namespace gaussprop
