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

/// Called between passes of about `work` multiply-adds. It checks for an interrupt often enough to
/// be prompt, and too seldom to slow the smallest pieces.
class Listener {
 public:
  explicit Listener(double work) : work_(work) {}

  void operator()() {
    if ((unheard_ += work_) < 1e5) return;
    unheard_ = 0;
    check_interrupt();
  }

 private:
  double work_, unheard_ = 0;
};

/// Calls call(workspace, item) for each of `items`, with workspaces from make(threads). Each thread
/// takes whole items if there are enough to go round. Otherwise they share each one.
template <class Make, class Call>
void for_each_item(Index items, const Load& load, Make make, Call call) {
  const int threads = max_threads();
  const bool shared = items < 2 || (items < threads && load.work > 1e7) ||
                      items * load.passes * load.work < 4e5 || !load.concurrent;
  std::vector<std::optional<decltype(make(1))>> workspaces(shared ? 1 : threads);
  const bool tiny = load.passes * load.work < 1e5;
  parallel_for(items, shared ? 1 : threads, [&](Index item, int thread) {
    if (item > 0 && (!tiny || item % 61 == 0)) check_interrupt();
    auto& workspace = workspaces[thread];
    if (!workspace) workspace.emplace(make(shared ? threads : 1));
    call(*workspace, item);
  });
}

}  // namespace gaussprop::pieces
