#pragma once

#include <utility>

namespace gaussprop::python {

/// While one lives, the core's calls on its thread do not ask Python about Ctrl-C. Asking takes the
/// GIL, which a host's own threads must not do: they would wait for ever once Python is exiting.
class Uninterrupted {
 public:
  Uninterrupted() noexcept : outer_(std::exchange(active, true)) {}
  Uninterrupted(const Uninterrupted&) = delete;
  ~Uninterrupted() { active = outer_; }

  static inline thread_local bool active = false;

 private:
  bool outer_;
};

}  // namespace gaussprop::python
