#pragma once

#include "abi.hpp"

namespace gaussprop::xla {

/// Takes a model's message (see models.hpp), means and covariances. Gives the three moments and, if
/// there are nine results, their Jacobians. Numbers are float32 or float64.
template <bool noise>
Error* propagate(CallFrame* frame) noexcept;

}  // namespace gaussprop::xla
