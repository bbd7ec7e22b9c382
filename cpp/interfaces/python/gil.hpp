#pragma once

#include <pybind11/pybind11.h>

#include <stdexcept>
#include <thread>

// Before 3.14, an interpreter that is exiting ends a daemon thread that asks for the GIL by
// unwinding its stack, which aborts the process in pybind11's guards. In these the thread waits for
// the process to end, as it does in later Pythons.

namespace gaussprop::python {

[[noreturn]] inline void wait_for_exit() noexcept {
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

/// Releases the GIL for its lifetime.
class GilReleased {
 public:
  GilReleased() noexcept : state_(PyEval_SaveThread()) {}
  GilReleased(const GilReleased&) = delete;
  ~GilReleased() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      wait_for_exit();
    }
  }

 private:
  PyThreadState* state_;
};

/// Holds the GIL for its lifetime, on any thread.
class GilHeld {
 public:
  GilHeld() noexcept {
    // The interpreter has gone altogether.
    if (!Py_IsInitialized() && !PyGILState_GetThisThreadState()) wait_for_exit();
    try {
      state_ = PyGILState_Ensure();
    } catch (...) {
      wait_for_exit();
    }
  }
  GilHeld(const GilHeld&) = delete;
  ~GilHeld() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

/// For a binding whose whole body runs without the GIL.
using Unlocked = pybind11::call_guard<GilReleased>;

/// Calls `work` with the GIL released.
template <class Work>
auto without_gil(Work work) {
  const GilReleased unlocked;
  return work();
}

/// Calls `work` without the GIL. An exception from a custom piece comes out as itself.
template <class Work>
void run_pieces(Work work) {
  try {
    without_gil(work);
  } catch (const std::invalid_argument&) {
    if (!PyErr_Occurred()) throw;
  }
  if (PyErr_Occurred()) throw pybind11::error_already_set();
}

}  // namespace gaussprop::python
