#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "gaussprop/piece.hpp"

// A model of dynamics that adapts, and the pieces that follow an online model's updates.
namespace gaussprop {

namespace loops {
class Adaptation;
}

/// What an OnlineDynamics made of a step.
enum class StepOutcome {
  learned,  ///< It made the model more certain.
  known,    ///< The model already predicts such steps as well as their noise allows.
  ignored,  ///< It is not finite, or is an outlier, or follows one.
  changed,  ///< It completed the evidence that the machine has changed.
};

/// A model of dynamics that learns from each step of the machine, as docs/gp-online.md describes.
///
/// It has one owner. A step takes O(capacity^3) time for each corrected state at the most.
class OnlineDynamics {
 public:
  /// Starts from a piece of kind "dynamics". Each of its two processes holds at most `capacity`
  /// points: by default, some more than the model needs. Throws std::invalid_argument for another
  /// piece, or if the capacity is below a sparse model's inducing points or would not fit in
  /// memory.
  explicit OnlineDynamics(const Piece& model, std::optional<Index> capacity = {});
  OnlineDynamics(OnlineDynamics&&) noexcept;
  OnlineDynamics& operator=(OnlineDynamics&&) noexcept;
  ~OnlineDynamics();

  /// The points that its two processes hold together.
  Index size() const noexcept;
  Index capacity() const noexcept;

  /// Learns from one step: the measured `state` (E,), the `control` (U,) that was applied, and the
  /// measured `next_state` (E,). Allocates nothing, starts no thread and takes no lock.
  StepOutcome observe(const double* state, const double* control,
                      const double* next_state) noexcept;

  /// The same for arrays, whose shapes it checks. A model without controls needs none. Throws
  /// std::invalid_argument.
  StepOutcome observe(const ArrayView& state, const ArrayView& control,
                      const ArrayView& next_state);

  /// The model as it stands, without a copy. It and whatever is made from it follow later updates,
  /// so nothing may use them during one.
  const Piece& current() const noexcept;

  /// An immutable copy of the model as it stands.
  Piece snapshot() const;

  /// For the library's own use.
  loops::Adaptation& adaptation() const noexcept { return *adaptation_; }

 private:
  std::unique_ptr<loops::Adaptation> adaptation_;
};

/// Whether a piece is, or is made with, the `current()` of an online model.
bool follows_updates(const Piece& piece) noexcept;

/// The piece with each online model within it as it now stands.
Piece snapshot_of(const Piece& piece);

/// One lock on all the online models within some pieces, for programs whose threads share them.
/// Hold it around each update and each use, as with std::lock_guard: the library never takes it. A
/// thread may hold it more than once, and it does nothing if there is no such model.
class UpdateLock {
 public:
  /// Takes pieces, optional pieces and Gaussian processes.
  template <class... Models>
  explicit UpdateLock(const Models&... models) {
    (add(models), ...);
  }

  void add(const GaussianProcess& process);
  void add(const Piece& piece);
  void add(const std::optional<Piece>& piece);

  void lock() const;
  void unlock() const noexcept;

 private:
  /// In order of address, so that two locks cannot wait for each other.
  std::vector<std::shared_ptr<std::recursive_mutex>> mutexes_;
};

}  // namespace gaussprop
