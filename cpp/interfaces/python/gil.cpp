#include "gil.hpp"

#include <thread>

namespace gaussprop::python {

void wait_for_exit() noexcept {
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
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
