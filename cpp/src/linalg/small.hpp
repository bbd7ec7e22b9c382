#pragma once

#include <Eigen/Core>

#include "gaussprop/array.hpp"

// Algebra on matrices the size of a state, in the caller's memory. None allocates.
namespace gaussprop::small {

using Mat = Eigen::Map<Eigen::MatrixXd>;
using ConstMat = Eigen::Map<const Eigen::MatrixXd>;
using Vec = Eigen::Map<Eigen::VectorXd>;
using ConstVec = Eigen::Map<const Eigen::VectorXd>;

/// Fills the first columns of `f` so that F F' = s for a positive semi-definite s, and returns
/// how many that takes. It is Cholesky's method, pivoting on s_dd / unit_d^2, and it stops at what
/// is negative or lost in rounding. Leaves s - F F' in `s`. `work` holds s.rows() doubles.
/// `pivots`, if given, receives every row's index, in the order that makes F triangular.
Index factor_semidefinite(Mat s, const double* unit, Mat f, double* work,
                          Index* pivots = nullptr) noexcept;

/// Sets the lower triangle of `l` so that L L' = I + G'G, and returns the log determinant of that
/// matrix. Destroys `g`. G'G is never formed, so neither a tiny nor a huge G loses digits.
double factor_identity_plus(Mat g, Mat l) noexcept;

/// b = b L'^-1, for the lower triangle l: a forward substitution on each row of b.
void solve_right_transposed(Mat b, const Mat& l) noexcept;

/// b = b L^-1, for the lower triangle l.
void solve_right(Mat b, const Mat& l) noexcept;

/// A matrix or its transpose, as a factor of a product.
struct Operand {
  template <class Matrix>
  Operand(const Eigen::Map<Matrix>& matrix) noexcept
      : data(matrix.data()), rows(matrix.rows()), cols(matrix.cols()) {}
  template <class Map>
  Operand(const Eigen::Transpose<Map>& matrix) noexcept : Operand(matrix.nestedExpression()) {
    transposed = true;
  }

  const double* data;
  Index rows, cols;
  bool transposed = false;
};

/// out = a b, of which at most one is transposed, and neither is `out`.
void multiply(Operand a, Operand b, Mat out) noexcept;

}  // namespace gaussprop::small
