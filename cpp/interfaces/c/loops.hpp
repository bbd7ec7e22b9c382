#pragma once

#include <algorithm>

#include "boundary.hpp"
#include "gaussprop/expected_cost.hpp"

// What rollouts, objectives, filters and planners share in the C interface.
namespace gaussprop::c {

constexpr unsigned kSystemFlags = GAUSSPROP_NO_NOISE | GAUSSPROP_NEXT_STATE;

inline std::optional<Piece> optional_piece(const gaussprop_model* model) {
  return model ? std::optional(model->piece) : std::nullopt;
}

inline System system_of(const gaussprop_model* model, const gaussprop_model* policy,
                        unsigned flags) {
  return {model->piece, optional_piece(policy), !(flags & GAUSSPROP_NEXT_STATE),
          !(flags & GAUSSPROP_NO_NOISE)};
}

inline Index controls_of(const gaussprop_model* model) {
  return std::max<Index>(model->piece.inputs() - model->piece.outputs(), 0);
}

inline void copy_if_wanted(const ArrayView& values, double* out) {
  if (out) std::copy(values.begin(), values.end(), out);
}

}  // namespace gaussprop::c
