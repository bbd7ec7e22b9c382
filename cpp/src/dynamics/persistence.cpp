#include "dynamics/persistence.hpp"

namespace gaussprop::loops {

using namespace pieces;

namespace {

gp::Model mean_of(const gp::Model& whole, Index e) {
  gp::Model model;
  model.kind = GpKind::mean_only;
  model.set_count(whole.filled);
  model.D = whole.D;
  model.E = 1;
  model.shortest = whole.shortest;
  model.magnitude = whole.magnitude;
  model.parameters.signal_std = Array(Shape{1}, whole.parameters.signal_std[e]);
  model.parameters.noise_std = model.parameters.prior_mean = Array(Shape{1});
  gp::Output& output = model.outputs.emplace_back();
  output.points = whole.outputs[e].points;
  output.inverse_lengthscales = whole.outputs[e].inverse_lengthscales;
  output.beta = whole.outputs[e].beta;
  return model;
}

}  // namespace

Persistence::MeanFunction::MeanFunction(const gp::Model& whole, Index output, int threads)
    : model(mean_of(whole, output)), propagation(model, threads, false), slope(whole.D) {}

Persistence::Persistence(const Piece& piece, const Step& step, Index steps, const Mode& mode)
    : noise_(mode.noise),
      sites_(piece.node().processes.size()),
      reach_(step.evaluator().errors, step.E),
      moved_(std::min(steps, ErrorPath::kMemory) + 1, step.E),
      shared_(step.E) {
  for (const GaussianProcess& process : piece.node().processes) {
    processes_.emplace_back(process.model(), 1, steps, step.E);
    for (Index e = 0; e < process.outputs(); ++e) {
      means_.emplace_back(process.model(), e, mode.threads);
    }
  }
}

void Persistence::clear() noexcept {
  for (ErrorPaths& paths : processes_) paths.clear();
}

Status Persistence::correct(const Step& step, double* tape) noexcept {
  step.evaluator().locate_errors(tape, step.result(tape), sites_.data(), reach_);
  Packed next(step.result(tape), step.E, step.E + step.U);
  Index error = 0;
  for (std::size_t k = 0; k < sites_.size(); ++k) {
    const auto [in, out] = sites_[k];
    const gp::Model& model = processes_[k].model;
    processes_[k].visit(in);
    for (Index e = 0; e < model.E; ++e, ++error) {
      double mean = 0, of_mean = 0;
      if (Status status = means_[error].propagation.propagate(
              in, in + model.D, {false}, {&mean, &of_mean, means_[error].slope.data()});
          !status.ok()) {
        return status;
      }
      const double noise = noise_ ? model.parameters.noise_std[e] : 0;
      const double variance = Packed(out, model.E).cov(e, e) - noise * noise - of_mean;
      auto push = reach_.row(error);
      push *= std::sqrt(std::max(variance, 0.0));

      // A path carries each variable's covariance with the state.
      ErrorPath& path = processes_[k](0, e);
      auto moved = moved_.topRows(path.weights().size());
      moved = path.carried().lazyProduct(next.slope.topRows(step.E));
      shared_ = moved.transpose().lazyProduct(path.weights());
      next.cov += 2 * shared_.lazyProduct(push);
      path.carried() = moved + path.weights().lazyProduct(push);
      path.leave();
    }
  }
  symmetrise(next.cov);
  return {};
}

}  // namespace gaussprop::loops
