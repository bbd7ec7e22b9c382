#pragma once

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <vector>

#include "base/checks.hpp"
#include "pieces/node.hpp"
#include "platform/interrupt.hpp"
#include "platform/parallel.hpp"

namespace gaussprop::pieces {

/// One argument of a batch: items of shape `inner`, behind leading axes.
struct Batched {
  /// `reason` is as for require_shape.
  Batched(const char* name, const ArrayView& array, const Shape& inner, const std::string& reason)
      : data(array.data), size(inner.size()) {
    const Shape& shape = array.shape;
    if (shape.rank() < inner.rank() ||
        !std::equal(inner.begin(), inner.end(), shape.end() - inner.rank())) {
      require_shape(name, array, inner, reason + ", after any batch axes");
    }
    axes = {shape.begin(), shape.end() - inner.rank()};
  }

  const double* item(const Shape& batch, Index flat) const noexcept {
    return data + broadcast_source(axes, batch, flat) * size;
  }

  const double* data;
  Index size;
  Shape axes;
};

/// A user's cotangent at the full shape of its result. It is copied only to be broadcast.
struct FullCotangent {
  FullCotangent(const char* name, const ArrayView& given, const Shape& shape, bool must_be_finite)
      : data(given.data) {
    if (must_be_finite) require_finite(name, given);
    if (given.shape == shape) return;
    copy_ = given.given() ? broadcast(name, given, shape, "to match its moment") : Array(shape);
    data = copy_.data();
  }

  const double* data;

 private:
  Array copy_;
};

/// Throws the status's message, with the item's place in the batch, unless it is ok.
inline void require_item(const Status& status, const Shape& batch, Index item) {
  if (status.ok()) return;
  if (batch.rank() == 0) status.raise();
  throw std::invalid_argument(std::string(status.message()) + " (at " +
                              element_name("batch", batch, item) + ")");
}

/// What one item of a batch asks for: some forward passes, each of about `work` multiply-adds.
struct Load {
  double work, passes;
  bool concurrent;
};

inline Load load_of(const Piece& piece, double passes) {
  return {piece.node().work, passes, piece.node().concurrent};
}

/// Called between passes of about `work` multiply-adds. With no work, it never checks.
class InterruptCheck {
 public:
  explicit InterruptCheck(double work) : work_(work) {}

  void operator()() {
    if ((unchecked_ += work_) < kInterval) return;
    unchecked_ = 0;
    check_interrupt();
  }

 private:
  /// Some 20 microseconds: prompt, and too seldom to slow the smallest pieces.
  static constexpr double kInterval = 1e5;

  double work_, unchecked_ = 0;
};

/// The library's batch driver. It covers `items` with calls of call(scratch, threads, first, last),
/// where `scratch` is the calling thread's own, and `threads` may share the work of each item.
template <class Scratch, class Call>
void for_each_range(Index items, const Load& load, Call call) {
  // In multiply-adds: a batch too small to be worth waking a thread, and a pass large enough for
  // threads to share it well.
  constexpr double kSmallBatch = 4e5, kLargePass = 1e7;
  // With this many items or ranges for each thread, little time is lost waiting for the last.
  constexpr Index kItemsPerThread = 4, kRangesPerThread = 16;
  // Longer ranges would save nothing more in handing them out.
  constexpr Index kLongestRange = 32;

  const int threads = max_threads();
  const bool uneven = items < kItemsPerThread * threads && items % threads != 0;
  if (items < 2 || (uneven && load.work > kLargePass) || !load.concurrent ||
      items * load.passes * load.work < kSmallBatch) {
    Scratch scratch;
    return call(scratch, threads, 0, items);
  }
  const Index length = std::clamp<Index>(items / (kRangesPerThread * threads), 1, kLongestRange);
  std::vector<Scratch> scratch(threads);
  parallel_for((items + length - 1) / length, threads, [&](Index range, int thread) {
    check_interrupt();
    call(scratch[thread], 1, range * length, std::min(items, (range + 1) * length));
  });
}

/// Calls call(workspace, item) for each item, with workspaces from make(threads).
template <class Make, class Call>
void for_each_item(Index items, const Load& load, Make make, Call call) {
  using Scratch = std::optional<decltype(make(1))>;
  for_each_range<Scratch>(items, load, [&](Scratch& work, int threads, Index item, Index last) {
    for (InterruptCheck check(load.passes * load.work); item < last; ++item) {
      if (!work) work.emplace(make(threads));
      if (item > 0) check();
      call(*work, item);
    }
  });
}

}  // namespace gaussprop::pieces
