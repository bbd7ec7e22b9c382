#pragma once

#include <stdexcept>

#include "arrays.hpp"
#include "gaussprop/piece.hpp"

namespace gaussprop::python {

/// A piece that calls the methods of a gaussprop.pieces.CustomPiece. What they raise stays pending
/// on the thread, for run_pieces.
class PythonPiece final : public CustomPiece {
 public:
  PythonPiece(py::object owner, Index inputs, Index outputs)
      : owner_(std::move(owner)), D_(inputs), E_(outputs) {}
  ~PythonPiece() override;

  Index inputs() const noexcept override { return D_; }
  Index outputs() const noexcept override { return E_; }
  Status propagate(const double* mean, const double* cov, bool noise,
                   MomentsView out) const noexcept override;
  Status vjp(const double* mean, const double* cov, Cotangents cotangents,
             GradientView gradient) const noexcept override;

  const py::object& owner() const noexcept { return owner_; }

 private:
  py::object owner_;
  Index D_, E_;
};

/// Calls `work` without the GIL. An exception from a custom piece comes out as itself.
template <class Work>
void run_pieces(Work work) {
  try {
    without_gil(work);
  } catch (const std::invalid_argument&) {
    if (!PyErr_Occurred()) throw;
  }
  if (PyErr_Occurred()) throw py::error_already_set();
}

}  // namespace gaussprop::python
