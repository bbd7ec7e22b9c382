#pragma once

#include "gaussprop/piece.hpp"

// Known physics, and models of dynamics that correct only a part of it.
namespace gaussprop::pieces {

/// A straight-line program, whose moments come from a cubature rule of degree five. Its variables
/// are the inputs, the `constants` (K,), and then the result of each row of `instructions` (N, 3):
/// an operation, as docs/physics.md numbers them, and two earlier variables. The outputs are the
/// variables at `results`. With a covariance of zero, it costs one evaluation with its Jacobian.
Piece expression(Index inputs, const ArrayView& constants, const ArrayView& instructions,
                 const std::vector<Index>& results);

/// The optional parts of a model of dynamics with E states.
struct DynamicsOptions {
  /// The entries of (state, controls) that the process sees, and the states that it corrects.
  std::optional<std::vector<Index>> features = {}, outputs = {};
  /// The sizes of (state, controls) and of the state, where neither process nor known shows them.
  std::optional<Index> inputs = {}, states = {};
  /// A matrix whose product with the process's input is added to its output.
  ArrayView linear = {};
  /// (E,): noise on each state's change, besides the process's own.
  ArrayView noise_std = {};
  /// (E,): a record of the noise with which the states are measured. Predictions leave it out.
  ArrayView measurement_std = {};
  /// (E, E): the correlations between the entries of `noise_std`'s noise, if there are any.
  ArrayView noise_correlation = {};
};

/// As the `dynamics` of piece.hpp, with those parts.
Piece dynamics(const Piece& process, const std::vector<Index>& angles,
               const std::optional<Piece>& known, std::optional<double> dt,
               const DynamicsOptions& options);

/// The inputs that reach a model of dynamics within the piece as its angles, in radians. They are
/// in the model's order if the piece is one, and otherwise rising.
std::vector<Index> declared_angles(const Piece& piece);

}  // namespace gaussprop::pieces
