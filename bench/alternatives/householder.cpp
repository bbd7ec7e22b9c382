// Eigen's Householder QR and triangular solves, in place of those in linalg/householder.hpp.
#include "linalg/householder.hpp"

#include <Eigen/QR>

namespace gaussprop::with_eigen {

using namespace householder;

/// On the stack, and large enough for the calls that are timed.
using Small = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, 0, 16, 8>;

template <class T>
constexpr Index kMatrices = sizeof(T) / sizeof(double);

/// One of the matrices that are interleaved in `entries`.
template <class T>
auto matrix(const T* entries, Index lane, Index rows, Index cols) {
  double* first = reinterpret_cast<double*>(const_cast<T*>(entries)) + lane;
  return Eigen::MatrixXd::Map(
      first, rows, cols,
      Eigen::Stride<Eigen::Dynamic, kMatrices<T>>(rows * kMatrices<T>, kMatrices<T>));
}

template <class T, class Record>
static void factor_identity_plus(Index rows, Index cols, T* g, T* l, Record record) {
  for (Index lane = 0; lane < kMatrices<T>; ++lane) {
    Small stacked(cols + rows, cols);
    stacked << Small::Identity(cols, cols), matrix(g, lane, rows, cols);
    const Eigen::HouseholderQR<Small> qr(stacked);
    const auto r = qr.matrixQR().topRows(cols);
    matrix(l, lane, cols, cols) = r.transpose() * r.diagonal().cwiseSign().asDiagonal();
  }
  for (Index k = 0; k < cols; ++k) record(k, l[k * cols + k] * l[k * cols + k] - 1);
}

template <bool kTransposed, class T>
static void solve(Index rows, Index cols, T* b, const T* l) {
  for (Index lane = 0; lane < kMatrices<T>; ++lane) {
    const Small factor = matrix(l, lane, cols, cols);
    Small x = matrix(b, lane, rows, cols);
    const auto lower = factor.triangularView<Eigen::Lower>();
    kTransposed ? lower.transpose().solveInPlace<Eigen::OnTheRight>(x)
                : lower.solveInPlace<Eigen::OnTheRight>(x);
    matrix(b, lane, rows, cols) = x;
  }
}

}  // namespace gaussprop::with_eigen

#define householder with_eigen
#ifdef GAUSSPROP_ISA
#define solve_right solve<false>
#define solve_right_transposed solve<true>
#include "gp/kernels/scaled_covariance.cpp"
#endif
