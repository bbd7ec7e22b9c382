#pragma once

#include <functional>

#include "gaussprop/piece.hpp"
#include "pieces/evaluator.hpp"

namespace gaussprop::pieces {

/// Everything behind a Piece.
struct Node {
  Recipe recipe;
  Index D, E;
  std::function<EvaluatorPointer(const Mode&)> evaluator;

  ColumnNames names = {};
  Array parameters{Shape{0}}, scales{Shape{0}};
  /// A policy's way to take new parameters.
  std::function<Piece(const double*)> with_parameters = {};

  /// The uncertain Gaussian processes within, in the order of evaluation.
  std::vector<GaussianProcess> processes = {};
  /// Roughly the multiply-adds of a forward pass.
  double work = 0;
  /// False if it holds a user's piece.
  bool concurrent = true;
  Index parts = 1;
};

/// Checks the node's size, and wraps it.
Piece finish(Node node);

/// The piece `meaning` under another name.
Piece rename(const Piece& meaning, Recipe recipe);

/// Refuses a count of inputs or outputs that no piece may have.
void require_width(const char* name, Index width);

/// "a linear piece with 3 inputs and 1 output".
std::string describe(const Piece& piece);

/// Refuses indices that are not among `inputs`, and returns them as a recipe holds them.
Array checked_indices(const char* name, const std::vector<Index>& indices, Index inputs);

/// first, first + 1, ..., of `count` entries.
std::vector<Index> range(Index first, Index count);

inline Array scalar(double value) { return Array(Shape{}, value); }

}  // namespace gaussprop::pieces
