#include "loops/persistence.hpp"

namespace gaussprop {

using namespace loops;
using namespace pieces;

struct Rollout::State {
  State(const Piece& piece, Index count, ModelError model_error, const Mode& mode)
      : steps(count), step(piece, piece.outputs(), mode), tape(step.tape_size()) {
    require_count("steps", steps, 0);
    if (model_error == ModelError::persistent && step.evaluator().errors > 0) {
      persistence.emplace(piece, step, steps, mode);
    }
  }

  Index steps;
  Step step;
  Vector tape;
  std::optional<Persistence> persistence;
};

Rollout::Rollout(const System& system, Index steps, ModelError model_error, int threads)
    : state_(std::make_unique<State>(step_piece(system), steps, model_error,
                                     Mode{system.noise, false, false, threads})) {}
Rollout::Rollout(Rollout&&) noexcept = default;
Rollout& Rollout::operator=(Rollout&&) noexcept = default;
Rollout::~Rollout() = default;

Status Rollout::run(const double* mean, const double* cov, const double* controls,
                    TrajectoryView out) noexcept {
  auto& [steps, step, tape, persistence] = *state_;
  const Index E = step.E;
  if (Status status = step.start(mean, cov, out.means, out.covs); !status.ok()) return status;
  if (persistence) persistence->clear();
  for (Index t = 0; t < steps; ++t) {
    double *m = out.means + t * E, *s = out.covs + t * E * E;
    if (Status status = step.forward(t, m, s, controls + t * step.U, tape.data()); !status.ok()) {
      return status;
    }
    if (persistence) {
      if (Status status = persistence->correct(step, tape.data()); !status.ok()) {
        return at_step(t, status);
      }
    }
    if (Status status = step.finish(t, tape.data(), m + E, s + E * E); !status.ok()) return status;
  }
  return {};
}

Trajectory rollout(const System& system, const RolloutArguments& arguments,
                   ModelError model_error) {
  const RolloutBatch batch(system, arguments);
  const Index E = batch.E, rows = batch.steps + 1;
  require_memory(8.0 * batch.shape.size() * rows * gaussian_size(E), "this rollout",
                 "take fewer steps, or split the batch");
  Trajectory out{Array(batch.shape + Shape{rows, E}), Array(batch.shape + Shape{rows, E, E})};
  for_each_item(
      batch.shape.size(), load_of(batch.piece, batch.steps),
      [&](int threads) { return Rollout(system, batch.steps, model_error, threads); },
      [&](Rollout& work, Index k) {
        require_item(work.run(batch.mean(k), batch.cov(k), batch.controls(k),
                              {&out.means[k * rows * E], &out.covs[k * rows * E * E]}),
                     batch.shape, k);
      });
  return out;
}

}  // namespace gaussprop
