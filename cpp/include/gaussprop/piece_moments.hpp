#pragma once

#include <memory>

#include "gaussprop/piece.hpp"

// The moments of a piece at a Gaussian input, whose covariance may be singular or zero.
namespace gaussprop {

/// One caller's scratch memory for one piece, sized once. After a failure the outputs hold nothing
/// of use.
class PieceWorkspace {
 public:
  /// `derivatives` makes room for vjp. With one thread, calls start no thread and take no lock.
  PieceWorkspace(const Piece& piece, MomentOptions options, bool derivatives, int threads = 1);
  PieceWorkspace(PieceWorkspace&&) noexcept;
  PieceWorkspace& operator=(PieceWorkspace&&) noexcept;
  ~PieceWorkspace();

  /// Takes a mean (D,) and a covariance (D, D). Allocates nothing.
  Status propagate(const double* mean, const double* cov, MomentsView out) noexcept;

  /// After propagate: the gradient of the sum of each moment times its cotangent. Allocates
  /// nothing.
  Status vjp(Cotangents cotangents, GradientView gradient) noexcept;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

struct PieceMoments {
  Array mean, cov, cross_cov;
  Array wrt_mean, wrt_cov;  ///< From vjp only.
};

/// Means (..., D) and covariances (..., D, D), whose leading axes broadcast, over threads. Bad
/// input throws std::invalid_argument.
PieceMoments propagate(const Piece& piece, const ArrayView& mean, const ArrayView& cov, bool noise);

/// As propagate, with the gradient. Each cotangent broadcasts to the shape of its moment.
PieceMoments vjp(const Piece& piece, const ArrayView& mean, const ArrayView& cov, bool noise,
                 const ArrayView& mean_cotangent, const ArrayView& cov_cotangent,
                 const ArrayView& cross_cov_cotangent);

/// The derivatives of one moment, whose shape is followed by (D,) and by (D, D).
struct PieceJacobian {
  Array wrt_mean, wrt_cov;
};

struct PieceJacobians {
  PieceMoments moments;
  PieceJacobian mean, cov, cross_cov;
};

/// As propagate, with each moment's derivatives. It takes a reverse pass for each entry.
PieceJacobians jacobians(const Piece& piece, const ArrayView& mean, const ArrayView& cov,
                         bool noise);

}  // namespace gaussprop
