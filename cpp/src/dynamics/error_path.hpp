#pragma once

#include <vector>

#include "gp/model.hpp"

// A Gaussian process's errors along a path, as sums of independent standard normal variables: an
// incremental Cholesky factorisation of the posterior covariance. Nothing allocates after set-up.
namespace gaussprop::loops {

/// The errors of one output at the points of one path.
///
/// A point that earlier ones all but determine brings no lasting variable, and past kMemory
/// variables the oldest point is forgotten. So a step's work does not grow with the path.
class ErrorPath {
 public:
  static constexpr Index kMemory = 256;

  ErrorPath(const gp::Model& model, Index output, Index steps, Index width);

  void clear() noexcept { size_ = 0; }

  /// Where the next point's kernels go, whitened as by gp::whiten, one result after the other.
  double* whitened() noexcept { return &whitened_(size_, 0); }

  /// Takes the next point, and brings in a new variable with a zero row of `carried`.
  void visit(const double* x) noexcept;

  /// The posterior variance there, over the signal variance.
  double variance() const noexcept { return variance_; }
  /// The error there, over its standard deviation, is these times the variables.
  auto weights() const noexcept { return weights_.head(size_ + 1); }
  /// A row for each variable, of numbers that are linear in it, such as its value.
  auto carried() noexcept { return carried_.topRows(size_ + 1); }

  /// Ends the visit.
  void leave() noexcept;

  /// The variables that earlier points have left.
  Index size() const noexcept { return size_; }

  /// The reverse pass revisits the points from last to first, and needs all to be remembered. For
  /// each it rewinds to the size before that visit, repeats the visit, and calls `reverse`.
  void start_reverse();
  void rewind(Index size) noexcept { size_ = size; }

  /// Takes the cotangent of `weights`, and adds the gradient by the point to `by_x` (D,).
  void reverse(const Vector& by_weights, double* by_x);

 private:
  double prior_covariance(Index point) const noexcept;
  double covariance(Index point) const noexcept;
  void forget_oldest() noexcept;

  const gp::Output& output_;
  Index count_, size_ = 0;
  double variance_ = 0;
  bool novel_ = false;
  RowMatrix points_, whitened_, factor_, carried_;
  Vector weights_;
  /// Cotangents. Those of the points lack a division by the squared length scales, and those of the
  /// whitened kernels lack the signs that `covariance` gives them.
  RowMatrix by_points_, by_whitened_, by_factor_;
};

/// All outputs of a model along up to eight paths, which share each pass over its factors.
class ErrorPaths {
 public:
  ErrorPaths(const gp::Model& model, Index paths, Index steps, Index width);

  void clear() noexcept;

  /// Visits a point on each path, (paths, D). If `means` is given, it gets the posterior means,
  /// (paths, E).
  void visit(const double* x, double* means = nullptr) noexcept;

  ErrorPath& operator()(Index path, Index output) noexcept {
    return paths_[path * model.E + output];
  }

  const gp::Model& model;

 private:
  Index used_;
  std::vector<ErrorPath> paths_;
  Buffer x_, kernel_, scratch_;
};

}  // namespace gaussprop::loops
