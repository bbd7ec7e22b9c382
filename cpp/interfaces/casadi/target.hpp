#pragma once

#include <memory>

namespace gaussprop::casadi {

/// The function that one copy of the external library stands for. The calls are those of
/// FlatMoments, but threads may share it.
class Target {
 public:
  virtual ~Target() = default;
  virtual long long inputs() const = 0;
  virtual long long outputs() const = 0;
  virtual void evaluate(const double* x, double* y) = 0;
  virtual void jacobian(const double* x, double* out) = 0;
  virtual void jacobian_change(const double* x, const double* direction, double* out) = 0;
};

/// The type of the library's `gaussprop_bind`, which is called once, before CasADi loads it.
using Bind = void(std::shared_ptr<Target> target);

}  // namespace gaussprop::casadi
