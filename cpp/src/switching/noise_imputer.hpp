#pragma once

#include <Eigen/SparseCholesky>

#include "switching/parameters.hpp"
#include "switching/random.hpp"

namespace gaussprop::switching {

/// Draws correlated noise at a run's missing frames, given that at the observed ones.
class NoiseImputer {
 public:
  /// `autocorrelation` has been checked.
  NoiseImputer(const Array& autocorrelation, const Observed& observed);

  /// `noise` has a column for each frame, which is zero if that is missing. Its rows are
  /// independent, and of unit variance.
  void fill(Matrix& noise, Random& random) const;

 private:
  using Sparse = Eigen::SparseMatrix<double, Eigen::ColMajor, Index>;

  std::vector<Index> missing_;
  /// The missing frames' columns of the noise's precision, and the factor of their own block.
  Sparse precision_columns_;
  Eigen::SimplicialLLT<Sparse, Eigen::Lower, Eigen::NaturalOrdering<Index>> factor_;
};

}  // namespace gaussprop::switching
