#pragma once

#include "gaussprop/piece.hpp"

namespace gaussprop::pieces {

/// The sine or cosine of `frequency` times one input.
struct Sinusoid {
  Index input;
  double frequency;
  bool cosine;
};

/// A piece with one output for each sinusoid.
Piece sines(Index inputs, const std::vector<Sinusoid>& sinusoids);

}  // namespace gaussprop::pieces
