#pragma once

#include "gaussprop/gp.hpp"

namespace gaussprop::gp {

inline bool is_sparse(GpKind kind) { return kind == GpKind::variational || kind == GpKind::fitc; }

/// Checks training data, and returns the sizes (n, D, E).
Shape check_data(const ArrayView& inputs, const ArrayView& targets);

/// A copy of valid inducing inputs, as (m, D) or (E, m, D).
Array checked_inducing_inputs(const ArrayView& inducing, Index D, Index E);

/// A copy of valid arguments at their full shapes. Throws std::invalid_argument for others.
GpParameters checked(const GpArguments& arguments, GpKind kind);

}  // namespace gaussprop::gp
