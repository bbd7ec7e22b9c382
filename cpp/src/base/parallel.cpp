#include "base/parallel.hpp"

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#endif

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <thread>

#include "base/interrupt.hpp"
#include "gaussprop/interrupt.hpp"

namespace gaussprop {
namespace {

/// What the threads of one parallel_for share.
struct Team {
  alignas(64) std::atomic<Index> taken{0};
  alignas(64) std::atomic<int> finished{0};
  /// Items from here on are skipped.
  alignas(64) std::atomic<Index> end;
  /// Whether a body has asked about interrupts, and whether one has come.
  std::atomic<bool> listening{false}, interrupted{false};
  std::exception_ptr error;
  std::mutex lock;

  /// Keeps the exception in flight, if no earlier item has failed.
  void fail(Index item) {
    const std::lock_guard<std::mutex> guard(lock);
    if (item >= end) return;
    end = item;
    error = std::current_exception();
  }
};

struct Member {
  Team* team = nullptr;
  int thread = 0;
};

thread_local Member member;
std::atomic<bool (*)()> interrupt_poll{nullptr};

}  // namespace

void set_interrupt_poll(bool (*should_stop)()) noexcept { interrupt_poll = should_stop; }

void check_interrupt() {
  Team* const team = member.team;
  if (team && team->interrupted) throw Interrupted();
  if (team && !team->listening) team->listening = true;
  const auto should_stop = interrupt_poll.load();
  if (!should_stop || member.thread != 0) return;

  using Clock = std::chrono::steady_clock;
  thread_local Clock::time_point next;
  const Clock::time_point now = Clock::now();
  if (now < next) return;
  next = now + std::chrono::milliseconds(100);
  try {
    if (should_stop()) throw Interrupted();
  } catch (...) {
    if (team) {
      team->fail(-1);
      team->interrupted = true;
    }
    throw;
  }
}

#ifdef _OPENMP

namespace {

// A forked child inherits libgomp's pool but not its threads, and would wait for them for ever.
bool forked = false;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

/// Only the calling thread can hear an interrupt, so it keeps listening until the others are done.
void listen_until_finished(Team& team, int others) {
  for (int spins = 0; spins < 20000 && team.finished < others;) ++spins;
  const auto start = std::chrono::steady_clock::now();
  while (team.finished < others) {
    // A sleep is too coarse for a short wait.
    if (std::chrono::steady_clock::now() - start < std::chrono::milliseconds(2)) {
      std::this_thread::yield();
      continue;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(50));
    try {
      if (team.listening && !team.interrupted) check_interrupt();
    } catch (...) {
      // The team holds the exception already.
    }
  }
}

}  // namespace

int max_threads() noexcept { return forked || omp_in_parallel() ? 1 : omp_get_max_threads(); }

void detail::run_in_parallel(Index count, int threads, void (*call)(const void*, Index, int),
                             const void* body) {
  Team team;
  team.end = count;
#pragma omp parallel num_threads(static_cast<int>(std::min<Index>(threads, count)))
  {
    const int thread = omp_get_thread_num(), size = omp_get_num_threads();
    const Member outer = member;
    member = {&team, thread};
    // Thread t starts on item t, which spares short loops a contended first fetch.
    for (Index item = thread; item < team.end; item = size + team.taken++) {
      try {
        call(body, item, thread);
      } catch (...) {
        team.fail(item);
      }
    }
    thread == 0 ? listen_until_finished(team, size - 1) : static_cast<void>(++team.finished);
    member = outer;
  }
  if (team.error) std::rethrow_exception(team.error);
}

#else

int max_threads() noexcept { return 1; }

void detail::run_in_parallel(Index count, int, void (*call)(const void*, Index, int),
                             const void* body) {
  for (Index item = 0; item < count; ++item) call(body, item, 0);
}

#endif

}  // namespace gaussprop
