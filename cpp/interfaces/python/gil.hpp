#pragma once

#include <pybind11/pybind11.h>

// Before 3.14, an interpreter that is exiting ends a daemon thread that asks for the GIL by
// unwinding its stack, which aborts the process in pybind11's guards. In these the thread waits for
// the process to end, as it does in later Pythons.

namespace gaussprop::python {

[[noreturn]] void wait_for_exit() noexcept;

/// Releases the GIL for its lifetime.
class GilReleased {
 public:
  GilReleased() noexcept : state_(PyEval_SaveThread()) {}
  GilReleased(const GilReleased&) = delete;
  ~GilReleased();

 private:
  PyThreadState* state_;
};

/// Holds the GIL for its lifetime, on any thread.
class GilHeld {
 public:
  GilHeld() noexcept;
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

}  // namespace gaussprop::python
