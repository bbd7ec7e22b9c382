#include "gil.hpp"

#include <unistd.h>

namespace gaussprop::python {

void wait_for_exit() noexcept {
  for (;;) pause();
}

GilReleased::~GilReleased() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    wait_for_exit();
  }
}

GilHeld::GilHeld() noexcept {
  // The interpreter has gone altogether.
  if (!Py_IsInitialized() && !PyGILState_GetThisThreadState()) wait_for_exit();
  try {
    state_ = PyGILState_Ensure();
  } catch (...) {
    wait_for_exit();
  }
}

}  // namespace gaussprop::python
