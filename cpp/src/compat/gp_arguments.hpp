#pragma once

#include "gaussprop/compat_gp.hpp"
#include "gaussprop/gp.hpp"

namespace gaussprop::compat {

/// What a routine calls its arguments.
struct GpNames {
  const char *inputs, *targets, *hyp;
};

/// The model that MATLAB's arguments describe. `m` settles its sizes where axes were dropped.
GaussianProcess read_model(const GpNames& names, const GpModel& given, GpKind kind,
                           const ArrayView& m);

}  // namespace gaussprop::compat
