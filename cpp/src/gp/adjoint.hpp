#pragma once

#include "gp/model.hpp"

// Derivatives by the parameters of a mean-only model, which is how a policy is learned.
namespace gaussprop::gp {

/// Each column is a gradient by the parameters of one output. It is by what the pair loop reads,
/// with beta as a variable of its own, until a ParameterChain is applied to it.
struct Adjoint {
  Adjoint(const Model& model, Index columns);

  void clear() noexcept;
  /// Sets one column to `factor` times another.
  void set_multiple(Index column, double factor, Index other) noexcept;

  /// A column holds a count x D matrix.
  Matrix points;
  /// By the targets, after the chain.
  Matrix beta;
  /// D + 2 rows: by the logs of the length scales, signal_std and noise_std.
  Matrix log_scales;
};

/// The chain rule (G25) through the beta of one output, for a number of gradients at once.
class ParameterChain {
 public:
  /// Factorises A afresh, and holds one and a half matrices of its size. `model` must outlive this.
  ParameterChain(const Model& model, Index output, Index columns);

  /// Completes the columns of `adjoint` that begin at `first`.
  void apply(Adjoint& adjoint, Index first) noexcept;

 private:
  const Model& model_;
  Index output_, columns_;
  Triangle factor_;
  /// The kernel matrix, as a panel array with a number for each column.
  Buffer kernel_;
  /// count x D each: the sums over b of K_ab beta_b times (x_b - x_a) / lengthscales^2, and times
  /// that and (x_b - x_a) again.
  Matrix slopes_, squares_;
  /// gamma with a point to each row, as the solves take it.
  Buffer gamma_;
};

}  // namespace gaussprop::gp
