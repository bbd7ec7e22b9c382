#pragma once

#include "gaussprop/gp.hpp"

namespace gaussprop::gp {

inline bool is_sparse(GpKind kind) { return kind == GpKind::variational || kind == GpKind::fitc; }

/// A copy of valid arguments at their full shapes. Throws std::invalid_argument for others.
GpParameters checked(const GpArguments& arguments, GpKind kind);

}  // namespace gaussprop::gp
