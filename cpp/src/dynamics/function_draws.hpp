#pragma once

#include <random>

#include "dynamics/kernels/features.hpp"
#include "gp/model.hpp"

namespace gaussprop::loops {

/// Eight draws of one output of a Gaussian process, each a whole function: random features for the
/// prior, plus the exact update at the data (Wilson, Borovitskiy, Terenin, Mostowsky and
/// Deisenroth, 2020). The equations are (D1) to (D3) of docs/dynamics-mathematics.md.
class FunctionDraws {
 public:
  FunctionDraws(const gp::Model& model, Index output);

  /// Replaces all eight.
  void draw(std::mt19937_64& random);

  /// out[p] = draw p at row p of x (8, D), which is column-major.
  void evaluate(const double* x, double* out) noexcept;

 private:
  void draw_prior(std::uint64_t* state, std::mt19937_64& random);
  void condition(std::uint64_t* state);
  simd::Cosines prior() const noexcept;

  const gp::Model& model_;
  Index index_;
  const gp::Output& output_;
  Vector origin_, phases_, scratch_;
  RowMatrix frequencies_, weights_;
  /// (count, 8): the weights of the kernels at the model's points, and room for as many numbers.
  Buffer coefficients_, kernel_;
};

}  // namespace gaussprop::loops
