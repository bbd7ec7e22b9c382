#pragma once

#include <atomic>
#include <thread>

namespace gaussprop {

/// Lets an item of a parallel_for wait for an earlier one. Items are handed out in order, so the
/// earlier one is already running; with one thread it is done, and nothing waits.
class alignas(64) Signal {
 public:
  void clear() noexcept { raised_.store(false, std::memory_order_relaxed); }
  void raise() noexcept { raised_.store(true, std::memory_order_release); }

  void wait() const noexcept {
    for (int spins = 0; !raised_.load(std::memory_order_acquire);) {
      // The other thread may have lost its core.
      spins < 20000 ? static_cast<void>(++spins) : std::this_thread::yield();
    }
  }

 private:
  std::atomic<bool> raised_{false};
};

}  // namespace gaussprop
