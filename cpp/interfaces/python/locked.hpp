#pragma once

#include "gaussprop/online.hpp"
#include "gil.hpp"

// Python's threads may update and use an online model at once, so each call takes its lock. None
// waits for that while it holds the GIL, which the lock's owner may need for a custom piece.
namespace gaussprop::python {

/// Calls `work` without the GIL, and with the lock.
template <class Work>
auto with_lock(const UpdateLock& lock, Work work) {
  const GilReleased unlocked;
  const std::lock_guard held(lock);
  return work();
}

/// As run_pieces, with the lock.
template <class Work>
void run_pieces(const UpdateLock& lock, Work work) {
  run_pieces([&] {
    const std::lock_guard held(lock);
    work();
  });
}

}  // namespace gaussprop::python
