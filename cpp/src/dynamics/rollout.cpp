#include "dynamics/persistence.hpp"

namespace gaussprop {

using namespace loops;
using namespace pieces;

namespace {

class Stepper {
 public:
  Stepper(const Piece& piece, Index steps, ModelError model_error, bool noise, int threads)
      : steps_(steps),
        step_(piece, piece.outputs(), {noise, false, false, threads}),
        tape_(step_.tape_size()) {
    require_count("steps", steps, 0);
    if (model_error == ModelError::persistent && step_.evaluator().errors > 0) {
      persistence_.emplace(piece, step_, steps, Mode{noise, false, false, threads});
    }
  }

  /// Rollout::run, which calls between() after each step and throws only what that does.
  template <class Between>
  Status run(const double* mean, const double* cov, const double* controls, TrajectoryView out,
             Between between) {
    const Index E = step_.E;
    double* tape = tape_.data();
    if (Status status = step_.start(mean, cov, out.means, out.covs); !status.ok()) return status;
    if (persistence_) persistence_->clear();
    for (Index t = 0; t < steps_; ++t) {
      double *m = out.means + t * E, *s = out.covs + t * E * E;
      if (Status status = step_.forward(t, m, s, controls + t * step_.U, tape); !status.ok()) {
        return status;
      }
      if (persistence_) {
        if (Status status = persistence_->correct(step_, tape); !status.ok()) {
          return at_step(t, status);
        }
      }
      if (Status status = step_.finish(t, tape, m + E, s + E * E); !status.ok()) return status;
      between();
    }
    return {};
  }

 private:
  Index steps_;
  Step step_;
  Vector tape_;
  std::optional<Persistence> persistence_;
};

}  // namespace

struct Rollout::State : Stepper {
  using Stepper::Stepper;
};

Rollout::Rollout(const System& system, Index steps, ModelError model_error, int threads)
    : state_(
          std::make_unique<State>(step_piece(system), steps, model_error, system.noise, threads)) {}
Rollout::Rollout(Rollout&&) noexcept = default;
Rollout& Rollout::operator=(Rollout&&) noexcept = default;
Rollout::~Rollout() = default;

Status Rollout::run(const double* mean, const double* cov, const double* controls,
                    TrajectoryView out) noexcept {
  return state_->run(mean, cov, controls, out, [] {});
}

Trajectory rollout(const System& system, const RolloutArguments& arguments,
                   ModelError model_error) {
  const RolloutBatch batch(system, arguments);
  const Index E = batch.E, rows = batch.steps + 1;
  require_memory(8.0 * batch.shape.size() * rows * gaussian_size(E), "this rollout",
                 "take fewer steps, or split the batch");
  Trajectory out{Array(batch.shape + Shape{rows, E}), Array(batch.shape + Shape{rows, E, E})};
  const Load load = load_of(batch.piece, batch.steps);
  for_each_item(
      batch.shape.size(), load,
      [&](int threads) {
        return Stepper(batch.piece, batch.steps, model_error, system.noise, threads);
      },
      [&](Stepper& work, Index k) {
        require_item(
            work.run(batch.mean(k), batch.cov(k), batch.controls(k),
                     {&out.means[k * rows * E], &out.covs[k * rows * E * E]}, Listener(load.work)),
            batch.shape, k);
      });
  return out;
}

}  // namespace gaussprop
