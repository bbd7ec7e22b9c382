#pragma once

#include <memory>

#include "gaussprop/gp.hpp"
#include "gaussprop/status.hpp"

namespace gaussprop {

namespace gp {
class Window;
}

/// Which points an OnlineGaussianProcess keeps.
enum class Keep {
  /// Those that tell the most. A lone outlier is ignored, and old points give way to new ones that
  /// keep contradicting them.
  informative,
  /// The latest, whatever they are: a sliding window.
  newest,
};

/// An exact Gaussian process whose points come and go, each in O(n^2), with fixed hyperparameters.
///
/// It has one owner, and holds three capacity x capacity arrays per output. Points are numbered
/// from the oldest. A call that fails changes nothing.
class OnlineGaussianProcess {
 public:
  /// Starts from an exact model of at most `capacity` points, whose extra_noise_var, if any, is the
  /// same for all and so for new ones. Throws std::invalid_argument for another, or if the capacity
  /// would not fit in memory.
  OnlineGaussianProcess(const GaussianProcess& model, Index capacity,
                        Keep keep = Keep::informative);
  OnlineGaussianProcess(std::unique_ptr<gp::Window> window, const ColumnNames& names);
  OnlineGaussianProcess(OnlineGaussianProcess&&) noexcept;
  OnlineGaussianProcess& operator=(OnlineGaussianProcess&&) noexcept;
  ~OnlineGaussianProcess();

  Index size() const noexcept;
  Index capacity() const noexcept;
  Keep keep() const noexcept;

  /// Offers one input (D,) and its targets (E,), and holds on to the points that `keep` asks for.
  /// Refuses a point that it would add, if GaussianProcess would refuse it beside those held.
  /// Allocates nothing, starts no thread and takes no lock.
  Status add_point(const double* input, const double* target) noexcept;

  /// Drops one point, but never the only one. A negative index counts from the newest. Allocates
  /// nothing, starts no thread and takes no lock.
  Status drop_point(Index index = 0) noexcept;

  /// As add_point, for one point or for rows (k, D) and (k, E): all of them, or none. Throws
  /// std::invalid_argument.
  void add(const ArrayView& inputs, const ArrayView& targets);

  /// The model as it stands, without a copy. Unlike any other GaussianProcess, it and its copies
  /// follow later updates, so nothing may use them during one. A Workspace made from it has room
  /// for the capacity, and stays valid.
  const GaussianProcess& current() const noexcept { return current_; }

  /// An immutable copy of the model as it stands, in O(n^2).
  GaussianProcess snapshot() const;

  /// For the library's own use.
  gp::Window& window() const noexcept { return *window_; }

 private:
  std::unique_ptr<gp::Window> window_;
  GaussianProcess current_;
};

}  // namespace gaussprop
