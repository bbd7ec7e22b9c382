#pragma once

#include "pieces/node.hpp"

namespace gaussprop::pieces {

/// Whether the parts of a stack or a sum covary through their curvatures. It takes two that are not
/// linear, and few enough inputs.
bool curvatures_covary(const std::vector<Piece>& parts);

/// Adds the second term of (C2), in docs/dynamics-mathematics.md, to `whole`, which evaluates the
/// stack of `parts` in that mode or, if `add`, their sum.
EvaluatorPointer with_curvature(EvaluatorPointer whole, const std::vector<Piece>& parts, bool add,
                                const Mode& mode);

}  // namespace gaussprop::pieces
