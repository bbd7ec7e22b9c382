#pragma once

#include <exception>

namespace gaussprop {

/// Thrown out of a long call that its caller asked to stop. Models are left as they were.
struct Interrupted : std::exception {
  const char* what() const noexcept override { return "the call was interrupted"; }
};

/// Sets the process's way to ask whether a long call should stop, or null for none.
///
/// It is asked about ten times a second, only on the thread that made the call, and never by the
/// calls that return a Status. It may throw an exception of its own rather than return true.
void set_interrupt_poll(bool (*should_stop)()) noexcept;

}  // namespace gaussprop
