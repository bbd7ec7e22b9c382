#pragma once

#include "gp/pair.hpp"
#include "platform/signal.hpp"

namespace gaussprop::gp {

class Propagation;

/// Roughly the multiply-adds in one propagation.
double propagation_work(const Model& model) noexcept;

/// Divides a Propagation's steps into tasks, and runs them on threads. The division depends on the
/// model alone, so that results do not depend on the number of threads.
class Schedule {
 public:
  Schedule(const Model& model, int threads);

  /// The most threads that will take part, and the parts into which each pair is divided.
  int threads() const noexcept { return threads_; }
  Index parts() const noexcept { return parts_; }

  /// Turns to a new input. If it is `interruptible`, the last two calls below may throw.
  void start(bool interruptible) noexcept;
  /// Does the tasks of one output and its pair (i, i) on this thread, ahead of sum_pairs.
  void sum_output(Propagation& steps, Index i) noexcept;
  void sum_pairs(Propagation& steps, bool derivatives);
  void differentiate_outputs(Propagation& steps, JacobiansView jacobians) const;

 private:
  template <class Run>
  void run_tasks(Index tasks, double work, const Run& run) const;
  PairPart part(Index pair, Index k) const noexcept;

  const Model& model_;
  int threads_;
  Index parts_;
  bool interruptible_, outputs_summed_;
  /// For each output, and then for the series.
  std::vector<Signal> ready_;
};

}  // namespace gaussprop::gp
