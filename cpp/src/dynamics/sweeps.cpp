#include "dynamics/sweeps.hpp"

namespace gaussprop::loops {

using namespace pieces;

namespace {

/// A step's work grows with the errors that it remembers, up to this many for each output.
constexpr Index kMostErrors = 4096;

}  // namespace

Sweeps::Sweeps(const System& system, const Piece& piece, Index count, ModelError model_error,
               bool derivatives, int threads, CovarianceTolerance tolerance)
    : steps(count),
      E(system.model.outputs()),
      U(piece.inputs() - E),
      policy_size_(policy_size(system)),
      tolerance_(tolerance),
      step_(piece, E, {system.noise, derivatives, derivatives && policy_size_ > 0, threads}) {
  require_count("steps", steps, 0);
  if (errors_persist(piece, model_error)) {
    persistence_.emplace(
        step_.piece(), step_.evaluator(), Mode{system.noise, derivatives, false, threads},
        Persistence::Settings{E, std::min(steps, kMostErrors), derivatives ? steps : 0});
  }
  if (derivatives) {
    require_memory(8.0 * steps * (step_.tape_size() + gaussian_size(E)),
                   "the gradient of " + counted(steps, "step"), "take fewer steps");
    trajectory = {Array(Shape{steps + 1, E}), Array(Shape{steps + 1, E, E})};
    by_state.resize(gaussian_size(E));
    by_controls.resize(steps * U);
    by_result_.resize(moments_size(E + U, piece.outputs()));
    by_input_.resize(gaussian_size(E + U));
  }
  tapes_.resize(derivatives ? steps : 1, step_.tape_size());
}

Status Sweeps::forward_step(Index t, TrajectoryView from, const double* control) noexcept {
  RETURN_IF_ERROR(step_.forward(t, from.means, from.covs, control, tape(t)));
  if (persistence_) {
    RETURN_IF_ERROR(at_step(t, persistence_->step(tape(t), step_.result(tape(t)))));
  }
  return step_.finish(t, tape(t), from.means + E, from.covs + E * E);
}

double* Sweeps::start_reverse_step() noexcept {
  Packed by_y(by_result_.data(), step_.evaluator().E), by_x(by_state.data(), E);
  by_result_.setZero();
  by_y.mean.head(E) = by_x.mean;
  by_y.cov.topLeftCorner(E, E) = by_x.cov;
  return by_result_.data();
}

Status Sweeps::finish_reverse_step(Index t) {
  if (persistence_) persistence_->reverse(tape(t), step_.result(tape(t)), by_result_.data());
  RETURN_IF_ERROR(step_.evaluator().backward(tape(t), step_.result(tape(t)), by_result_.data(),
                                             by_input_.data()));
  if (!by_input_.allFinite()) return Status::invalid("the gradient diverged: it overflows");
  Packed by_x(by_state.data(), E);
  by_x.mean = by_input_.head(E);
  by_x.cov = Packed(by_input_.data(), E + U).cov.topLeftCorner(E, E);
  symmetrise(by_x.cov);
  by_controls.segment(t * U, U) = by_input_.segment(E, U);
  return {};
}

Array Sweeps::parameter_gradient() {
  // The policy comes first in the step, so its parameters do too.
  Array all(step_.piece().parameters().shape);
  step_.evaluator().write_gradient(all.data());
  return Array(ArrayView{all.data(), {policy_size_}});
}

void Sweeps::write_gradient(RolloutGradient& out, Index item) {
  const auto put = [item](const double* values, Index size, Array& all) {
    std::copy_n(values, size, all.data() + item * size);
  };
  put(by_controls.data(), steps * U, out.wrt_controls);
  put(parameter_gradient().data(), policy_size_, out.wrt_parameters);
  put(by_state.data(), E, out.wrt_mean);
  put(by_state.data() + E, E * E, out.wrt_cov);
}

}  // namespace gaussprop::loops
