#pragma once

#include <memory>

#include "gaussprop/status.hpp"
#include "pieces/packed.hpp"

/// Leaves the enclosing function with a Status that is not ok. Real-time calls cannot throw.
#define RETURN_IF_ERROR(...) \
  if (Status outcome = (__VA_ARGS__); !outcome.ok()) return outcome

namespace gaussprop::pieces {

/// What an evaluator makes room for.
struct Mode {
  bool noise = true;
  bool derivatives = false;
  /// Whether `backward` also sums the gradient by the parameters.
  bool parameters = false;
  int threads = 1;
  bool shortcuts = true;
};

/// An uncertain Gaussian process in a forward pass.
struct ErrorSource {
  /// Its packed input and moments.
  const double *in, *out;
  /// What each `backward` adds to their cotangents. Both are zero until the caller sets them.
  double *by_in, *by_out;
};

/// The randomness behind a block of particles.
class Sampler {
 public:
  static constexpr Index kBlock = 8;

  /// Adds a draw of N(0, cov) to `value`.
  virtual void add_noise(const double* cov, Index dims, double* value) = 0;
  /// Evaluates each particle's draw of the next uncertain Gaussian process in the piece.
  virtual void evaluate_process(const double* x, double* y) = 0;

 protected:
  ~Sampler() = default;
};

/// One caller's working form of a piece with D inputs and E outputs. The piece must outlive it.
///
/// A forward pass leaves all that later calls need on a tape, which the caller owns, so one
/// evaluator serves every step of a rollout.
class Evaluator {
 public:
  virtual ~Evaluator() = default;

  /// Writes the moments at the start of `tape`. The input is a valid Gaussian.
  virtual Status forward(const double* in, double* tape) noexcept = 0;

  /// Sets the gradient by `in` of the sum of the moments times `cotangent`.
  virtual Status backward(const double* in, const double* tape, const double* cotangent,
                          double* gradient) noexcept = 0;

  /// Zeroes the sum of the gradients by the parameters.
  virtual void clear_gradient() noexcept {}
  /// Writes that sum, and returns its end.
  virtual double* write_gradient(double* out) { return out; }

  /// Sets `out` (E, E) to the part of the covariance that the slope does not account for. By
  /// default it subtracts, which loses a small noise beside a wide input.
  virtual void unexplained(const double* in, const double* tape, Rows out) noexcept;

  /// Writes a source for each uncertain Gaussian process, and returns their end. Each of their
  /// outputs gets a row of `sensitivity`: the slope of this piece's outputs by it.
  virtual ErrorSource* locate_errors(const double* /*in*/, const double* /*tape*/,
                                     ErrorSource* sources,
                                     Eigen::Ref<RowMatrix> /*sensitivity*/) noexcept {
    return sources;
  }

  /// After locate_errors: sets the cotangent of `sensitivity`, which `backward` then includes.
  virtual void set_sensitivity_cotangent(const double* /*tape*/,
                                         Eigen::Ref<RowMatrix> /*cotangent*/) noexcept {}

  /// Draws outputs (kBlock, E) at the points x (kBlock, D). `tape` is scratch.
  virtual Status sample(const double* x, double* y, double* tape, Sampler& sampler);

  const Index D, E;
  const Index tape_size;
  /// The outputs of all uncertain Gaussian processes within.
  const Index errors;

 protected:
  Evaluator(Index inputs, Index outputs, Index extra_tape = 0, Index uncertain_outputs = 0)
      : D(inputs),
        E(outputs),
        tape_size(moments_size(D, E) + extra_tape),
        errors(uncertain_outputs) {}
};

using EvaluatorPointer = std::unique_ptr<Evaluator>;

}  // namespace gaussprop::pieces
