#include "base/small.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gaussprop::small {

Index factor_semidefinite(Mat s, const double* unit, Mat f, double* work, Index* pivots) noexcept {
  constexpr double kUsed = std::numeric_limits<double>::infinity();
  const Index size = s.rows();
  Vec floor(work, size);
  floor = size * std::numeric_limits<double>::epsilon() * s.diagonal().cwiseAbs();
  for (Index rank = 0; rank < size; ++rank) {
    Index pivot = -1;
    double widest = 0;
    for (Index d = 0; d < size; ++d) {
      const double width = s(d, d) / unit[d] / unit[d];
      if (s(d, d) > floor[d] && width >= widest) {
        pivot = d;
        widest = width;
      }
    }
    if (pivot < 0) {
      for (Index d = 0, next = rank; pivots && d < size; ++d) {
        if (floor[d] != kUsed) pivots[next++] = d;
      }
      return rank;
    }
    if (pivots) pivots[rank] = pivot;
    const double root = std::sqrt(s(pivot, pivot)), limit = root / unit[pivot];
    for (Index d = 0; d < size; ++d) {
      // No entry of a valid s passes the limit. Rounding noise over a tiny pivot could.
      const double entry = std::clamp(s(d, pivot) / root, -limit * unit[d], limit * unit[d]);
      f(d, rank) = floor[d] == kUsed ? 0 : entry;
    }
    floor[pivot] = kUsed;
    for (Index d = 0; d < size; ++d) s.col(d) -= f(d, rank) * f.col(rank);
  }
  return size;
}

double factor_identity_plus(Mat g, Mat l) noexcept {
  // Householder's QR of [I; G]. `growth` is a running determinant less one, for log1p.
  double log_det = 0, growth = 0;
  for (Index k = 0; k < g.cols(); ++k) {
    const double excess = g.col(k).squaredNorm(), root = std::sqrt(1 + excess);
    const double reflect = 1 / (1 + root), inverse = 1 / root;
    l(k, k) = root;
    for (Index j = k + 1; j < g.cols(); ++j) {
      l(j, k) = g.col(k).dot(g.col(j)) * inverse;
      g.col(j) -= l(j, k) * reflect * g.col(k);
    }
    growth += excess + growth * excess;
    if (growth > 1e100) {
      log_det += std::log(growth);
      growth = 0;
    }
  }
  return log_det + std::log1p(growth);
}

void divide_by_transposed(Mat b, const Mat& l) noexcept {
  for (Index k = 0; k < b.cols(); ++k) {
    for (Index j = 0; j < k; ++j) b.col(k) -= l(k, j) * b.col(j);
    b.col(k) *= 1 / l(k, k);
  }
}

void divide(Mat b, const Mat& l) noexcept {
  for (Index k = b.cols() - 1; k >= 0; --k) {
    for (Index j = k + 1; j < b.cols(); ++j) b.col(k) -= l(j, k) * b.col(j);
    b.col(k) *= 1 / l(k, k);
  }
}

}  // namespace gaussprop::small
