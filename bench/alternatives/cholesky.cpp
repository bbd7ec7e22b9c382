// Eigen's LLT of the whole matrix, in place of the recursion in dense::cholesky.
#ifndef GAUSSPROP_ISA
#include "linalg/dense.hpp"
#include "linalg/kernels/dense.hpp"

bool gaussprop::dense::cholesky(Ref a, int) {
  return simd::kernels<simd::Dense>().cholesky({a.data(), a.rows(), a.cols(), a.outerStride()});
}
#endif
