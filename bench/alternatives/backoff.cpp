// parallel_for without its back-off: by a clock that stands still, no wait is a stall.
#ifndef GAUSSPROP_ISA
#include <chrono>
#include <mutex>
#include <thread>

namespace std::chrono {
struct stopped_clock : steady_clock {
  static time_point now() { return {}; }
};
}  // namespace std::chrono

#define steady_clock stopped_clock
#include "platform/parallel.cpp"
#endif
