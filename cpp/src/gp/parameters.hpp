#pragma once

#include "gaussprop/gp.hpp"

namespace gaussprop::gp {

/// Checks training data, and returns the sizes (n, D, E).
Shape check_data(const ArrayView& inputs, const ArrayView& targets);

/// A copy of valid arguments at their full shapes. Throws std::invalid_argument for others.
GpParameters checked(const GpArguments& arguments);

}  // namespace gaussprop::gp
