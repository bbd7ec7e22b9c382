#pragma once

#include <atomic>
#include <memory>

namespace gaussprop::gp {

struct Model;
class Propagation;

/// A model's last workspaces, one with room for derivatives and one without. A loop of small calls
/// then finds its scratch already laid out, and in the caches of the threads that use it.
class SpareWorkspaces {
 public:
  /// Gives a workspace back when its user is done.
  struct GiveBack {
    std::atomic<Propagation*>* slot;
    void operator()(Propagation* work) const noexcept;
  };
  using Lease = std::unique_ptr<Propagation, GiveBack>;

  SpareWorkspaces() = default;
  /// Workspaces point into their model, so one that has moved starts without any.
  SpareWorkspaces(SpareWorkspaces&&) noexcept {}
  ~SpareWorkspaces();

  /// The spare one if it is free and was made for as many threads, and otherwise a new one.
  Lease borrow(const Model& model, int threads, bool derivatives) const;

 private:
  mutable std::atomic<Propagation*> slots_[2] = {};
};

}  // namespace gaussprop::gp
