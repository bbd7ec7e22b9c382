#pragma once

#include <atomic>
#include <thread>

#include "base/buffer.hpp"

namespace gaussprop {

/// A wait spins this often, for some microseconds, before it offers its core to the thread that it
/// waits for, which may have lost its own.
constexpr int kSpinsBeforeYield = 20000;

/// Lets an item of a parallel_for wait for an earlier one. Items are handed out in order, so the
/// earlier one is already running; with one thread it is done, and nothing waits.
class alignas(kCacheLineBytes) Signal {
 public:
  void clear() noexcept { raised_.store(false, std::memory_order_relaxed); }
  void raise() noexcept { raised_.store(true, std::memory_order_release); }

  void wait() const noexcept {
    for (Index spins = 0; !raised_.load(std::memory_order_acquire); ++spins) {
      if (spins >= kSpinsBeforeYield) std::this_thread::yield();
    }
  }

 private:
  std::atomic<bool> raised_{false};
};

}  // namespace gaussprop
