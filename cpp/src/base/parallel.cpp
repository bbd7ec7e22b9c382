#include "base/parallel.hpp"

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#endif

namespace gaussprop {

#ifdef _OPENMP

namespace {

// A forked child inherits libgomp's pool but not its threads, and would wait for them for ever.
bool forked = false;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

int max_threads() noexcept { return forked || omp_in_parallel() ? 1 : omp_get_max_threads(); }

void detail::run_in_parallel(Index count, int threads, void (*call)(const void*, Index, int),
                             const void* body) {
  // Thread t starts on item t, which spares short loops a contended first fetch.
  alignas(64) std::atomic<Index> taken{0};
  alignas(64) std::atomic<Index> end{count};
  std::exception_ptr error;
  std::mutex error_lock;
#pragma omp parallel num_threads(static_cast<int>(std::min<Index>(threads, count)))
  {
    const int thread = omp_get_thread_num(), team = omp_get_num_threads();
    for (Index item = thread; item < end; item = team + taken++) {
      try {
        call(body, item, thread);
      } catch (...) {
        const std::lock_guard<std::mutex> guard(error_lock);
        if (item < end) {
          end = item;
          error = std::current_exception();
        }
      }
    }
  }
  if (error) std::rethrow_exception(error);
}

#else

int max_threads() noexcept { return 1; }

void detail::run_in_parallel(Index count, int, void (*call)(const void*, Index, int),
                             const void* body) {
  for (Index item = 0; item < count; ++item) call(body, item, 0);
}

#endif

}  // namespace gaussprop
