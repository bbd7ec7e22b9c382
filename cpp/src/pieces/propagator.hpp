#pragma once

#include "gaussprop/piece.hpp"

namespace gaussprop::pieces {

/// The steps of one call of a Workspace or a Batch. A Gaussian process goes straight to
/// gp::Propagation, and any other piece through its Evaluator. Nothing allocates.
///
/// After a start that succeeds comes one finish, and then any number of pull_backs.
class Propagator {
 public:
  /// `derivatives` makes room for finish_jacobians and pull_back. The piece must outlive each call.
  static std::unique_ptr<Propagator> make(const Piece& piece, MomentOptions options,
                                          bool derivatives, int threads);
  virtual ~Propagator() = default;

  /// Checks the input. If the call is `interruptible`, its finish may throw as check_interrupt
  /// does.
  virtual Status start(const double* mean, const double* cov, bool interruptible) noexcept = 0;

  /// May be called for each output in turn, before the finish, as in gp::Propagation.
  virtual void sum_output(Index /*output*/) noexcept {}

  virtual Status finish(MomentsView out) = 0;
  virtual Status finish_jacobians(MomentsView out, JacobiansView jacobians) = 0;
  virtual Status pull_back(Cotangents cotangents, GradientView gradient) noexcept = 0;
  virtual int series_degree() const noexcept { return 0; }

  /// The finish of a vector-Jacobian product.
  Status finish_vjp(Cotangents cotangents, MomentsView out, GradientView gradient) {
    const Status status = finish(out);
    return status.ok() ? pull_back(cotangents, gradient) : status;
  }
};

}  // namespace gaussprop::pieces
