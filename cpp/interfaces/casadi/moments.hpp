#pragma once

#include <functional>
#include <string>

#include "gaussprop/gp.hpp"

namespace gaussprop::casadi {

/// Makes the copy of the external library at `path` stand for the model, and calls `load`, in which
/// CasADi must load that copy. The model then lives until CasADi has dropped every function that
/// uses it. Throws std::runtime_error if the copy cannot be loaded.
void bind(const std::string& path, const GaussianProcess& model, bool noise,
          const std::function<void()>& load);

}  // namespace gaussprop::casadi
