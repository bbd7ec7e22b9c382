#pragma once

#include "gp/model.hpp"

// Derivatives by the parameters of a mean-only model, which is how a policy is learned.
namespace gaussprop::gp {

/// A sum of gradients by what the pair loop reads, with beta as a variable of its own.
struct Adjoint {
  explicit Adjoint(const Model& model)
      : points(Matrix::Zero(model.count, model.D)),
        beta(Matrix::Zero(model.count, model.E)),
        log_lengthscales(Matrix::Zero(model.D, model.E)) {}

  Matrix points, beta, log_lengthscales;
};

/// A gradient by the parameters that define a model.
struct ParameterGradient {
  Matrix inputs;   ///< n x D.
  Matrix targets;  ///< n x E.
  /// (D + 2) x E: by the logs of the length scales, signal_std and noise_std.
  Matrix log_scales;
};

/// The chain rule (G25) through beta. It factorises A afresh, once.
class ParameterChain {
 public:
  /// `model` must outlive this.
  explicit ParameterChain(const Model& model);

  ParameterGradient operator()(const Adjoint& adjoint) const;

 private:
  const Model& model_;
  /// For each output, A's Cholesky factor, above rows of padding.
  std::vector<Matrix> factors_;
};

}  // namespace gaussprop::gp
