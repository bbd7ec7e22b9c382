// Eigen's solves with an identity matrix, in place of dense::invert_from_cholesky.
#include "linalg/block.hpp"

void invert(gaussprop::simd::Block l);

#ifdef GAUSSPROP_ISA
#include "blocks.hpp"

void invert(gaussprop::simd::Block l) {
  const gaussprop::FlushDenormals flush;
  auto factor = map(l);
  Eigen::MatrixXd inverse = Eigen::MatrixXd::Identity(l.rows, l.cols);
  factor.triangularView<Eigen::Lower>().solveInPlace(inverse);
  factor.noalias() = inverse.transpose().triangularView<Eigen::Upper>() * inverse;
}
#else
#include "linalg/dense.hpp"

void gaussprop::dense::invert_from_cholesky(Ref l, int) {
  invert({l.data(), l.rows(), l.cols(), l.outerStride()});
}
#endif
