#pragma once

#include <memory>

#include "gaussprop/gp.hpp"
#include "gaussprop/moments.hpp"
#include "gaussprop/status.hpp"

// Exact moments of a Gaussian process at a Gaussian input, and their derivatives. An input's
// covariance may be singular or zero. Results do not depend on the number of threads.
namespace gaussprop {

namespace gp {
class Propagation;
}

/// One caller's scratch memory for one model, sized once: O(n D) for each output and thread.
///
/// The calls below take one input: a mean (D,) and a covariance (D, D). They allocate nothing.
/// After a failure the outputs hold nothing of use.
class GpWorkspace {
 public:
  /// With one thread, calls start no thread and take no lock.
  explicit GpWorkspace(const GaussianProcess& model, int threads = 1);
  GpWorkspace(GpWorkspace&&) noexcept;
  GpWorkspace& operator=(GpWorkspace&&) noexcept;
  ~GpWorkspace();

  Status propagate(const double* mean, const double* cov, MomentOptions options,
                   MomentsView out) noexcept;

  Status jacobians(const double* mean, const double* cov, MomentOptions options, MomentsView out,
                   JacobiansView jacobians) noexcept;

  /// The product of `cotangents` with the Jacobians, without forming them.
  Status vjp(const double* mean, const double* cov, MomentOptions options, Cotangents cotangents,
             MomentsView out, GradientView gradient) noexcept;

  /// The degree of the series between outputs in the last call, or zero if it used none.
  int series_degree() const noexcept;

 private:
  GaussianProcess model_;
  std::unique_ptr<gp::Propagation> propagation_;
};

/// Means (..., D) and covariances (..., D, D) whose leading axes broadcast against each other.
///
/// Outputs have those axes in front. The work is spread over threads. Bad input throws
/// std::invalid_argument. The model and the arrays must outlive this.
class GpBatch {
 public:
  GpBatch(const GaussianProcess& model, const ArrayView& mean, const ArrayView& cov);

  /// The leading axes.
  const Shape& shape() const noexcept { return shape_; }

  void propagate(MomentOptions options, MomentsView out) const;
  void jacobians(MomentOptions options, MomentsView out, JacobiansView jacobians) const;

  /// Each cotangent broadcasts to the shape of its moment.
  void vjp(MomentOptions options, const ArrayView& mean_cotangent, const ArrayView& cov_cotangent,
           const ArrayView& cross_cotangent, MomentsView out, GradientView gradient) const;

 private:
  template <class Finish>
  void for_each(MomentOptions options, bool derivatives, Finish finish) const;

  const gp::Model& model_;
  const double *mean_, *cov_;
  Shape mean_shape_, cov_shape_, shape_;
};

}  // namespace gaussprop
