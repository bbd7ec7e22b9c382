#pragma once

#include "gaussprop/gp.hpp"

namespace gaussprop::compat {

/// The model of these arguments, from the cache if it is there. They must have their full shapes,
/// no prior mean, and inducing noise that is always the same.
GaussianProcess cached_model(const GpArguments& arguments, GpKind kind);

}  // namespace gaussprop::compat
