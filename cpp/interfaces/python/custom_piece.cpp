#include "custom_piece.hpp"

#include <algorithm>

namespace gaussprop::python {
namespace {

py::array copy(const double* data, const Shape& shape) {
  return to_numpy(Array(ArrayView{data, shape}));
}

/// Copies the arrays that call() returns, whose shapes the Python side has checked.
template <class Call>
Status call_into(std::initializer_list<double*> outputs, Call call) noexcept {
  const GilHeld locked;
  try {
    if (!PyErr_Occurred()) {
      const py::tuple arrays = call();
      std::size_t k = 0;
      for (double* out : outputs) {
        const Argument values(arrays[k++], "a custom piece's result");
        std::copy(values.begin(), values.end(), out);
      }
      return {};
    }
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  } catch (...) {
    wait_for_exit();
  }
  return Status::invalid("a custom piece raised an exception");
}

}  // namespace

PythonPiece::~PythonPiece() {
  const GilHeld locked;
  owner_ = py::object();
}

Status PythonPiece::propagate(const double* mean, const double* cov, bool noise,
                              MomentsView out) const noexcept {
  return call_into({out.mean, out.cov, out.cross}, [&] {
    return owner_.attr("_forward")(copy(mean, {D_}), copy(cov, {D_, D_}), noise, D_, E_);
  });
}

Status PythonPiece::vjp(const double* mean, const double* cov, Cotangents by,
                        GradientView gradient) const noexcept {
  return call_into({gradient.mean, gradient.cov}, [&] {
    return owner_.attr("_backward")(copy(mean, {D_}), copy(cov, {D_, D_}), copy(by.mean, {E_}),
                                    copy(by.cov, {E_, E_}), copy(by.cross, {D_, E_}));
  });
}

}  // namespace gaussprop::python
