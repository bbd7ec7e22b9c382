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

Persistence::Error::Error(const gp::Model& whole, Index output, const Mode& mode)
    : mean_function(mean_of(whole, output)),
      propagation(mean_function, mode.threads, mode.derivatives),
      slope(whole.D) {}

Persistence::Persistence(const Step& step, Index steps, const Mode& mode)
    : steps_(steps),
      noise_(mode.noise),
      sources_(step.piece().node().processes.size()),
      sensitivity_(step.evaluator().errors, step.E),
      propagated_(std::min(steps, ErrorPath::kMemory) + 1, step.E),
      cross_cov_(step.E) {
  if (mode.derivatives && steps > ErrorPath::kMemory) {
    Status::invalid(
        "with model_error \"persistent\", a rollout has a gradient for up to %td steps, got %td: "
        "take fewer, or choose \"independent\"",
        ErrorPath::kMemory, steps)
        .raise();
  }
  for (const GaussianProcess& process : step.piece().node().processes) {
    processes_.emplace_back(process.model(), 1, steps, step.E);
    for (Index e = 0; e < process.outputs(); ++e) {
      Error& error = errors_.emplace_back(process.model(), e, mode);
      for (Index t = 0; mode.derivatives && t < steps; ++t) {
        error.visits.push_back({0, 0, RowMatrix(t + 1, step.E)});
      }
    }
  }
}

void Persistence::clear() noexcept {
  for (ErrorPaths& paths : processes_) paths.clear();
}

Status Persistence::correct(const Step& step, Index t, double* tape) noexcept {
  step.evaluator().locate_errors(tape, step.result(tape), sources_.data(), sensitivity_);
  Packed next(step.result(tape), step.E, step.E + step.U);
  Index index = 0;
  for (std::size_t k = 0; k < sources_.size(); ++k) {
    const ErrorSource& source = sources_[k];
    const gp::Model& model = processes_[k].model;
    processes_[k].visit(source.in);
    for (Index e = 0; e < model.E; ++e, ++index) {
      Error& error = errors_[index];
      double mean = 0, of_mean = 0;
      RETURN_IF_ERROR(error.propagation.propagate(source.in, source.in + model.D, {false},
                                                  {&mean, &of_mean, error.slope.data()}));
      const double noise = noise_ ? model.parameters.noise_std[e] : 0;
      const double variance = Packed(source.out, model.E).cov(e, e) - noise * noise - of_mean;
      const double std = std::sqrt(std::max(variance, 0.0));
      auto effect = sensitivity_.row(index);
      effect *= std;

      // A path carries each variable's covariance with the state: the rows of G' in (R1) and (R2).
      ErrorPath& path = processes_[k](0, e);
      if (!error.visits.empty()) {
        error.visits[t].std = std;
        error.visits[t].size = path.size();
        error.visits[t].carried.topRows(path.size() + 1) = path.carried();
      }
      auto propagated = propagated_.topRows(path.size() + 1);
      propagated = path.carried().lazyProduct(next.slope.topRows(step.E));
      cross_cov_ = propagated.transpose().lazyProduct(path.weights());
      next.cov += 2 * cross_cov_.lazyProduct(effect);
      path.carried() = propagated + path.weights().lazyProduct(effect);
      path.leave();
    }
  }
  symmetrise(next.cov);
  return {};
}

Status Persistence::reverse(const Step& step, Index t, const double* tape, double* by_result) {
  const Index E = step.E;
  step.evaluator().locate_errors(tape, step.result(tape), sources_.data(), sensitivity_);
  const auto slope = Packed(step.result(tape), E, E + step.U).slope.topRows(E).eval();
  Packed by_next(by_result, E, E + step.U);
  Index first = 0;
  for (std::size_t k = 0; k < sources_.size(); first += processes_[k++].model.E) {
    const ErrorSource& source = sources_[k];
    const gp::Model& model = processes_[k].model;
    for (Index e = 0; e < model.E; ++e) {
      if (t == steps_ - 1) {
        processes_[k](0, e).start_reverse();
        errors_[first + e].by_carried.setZero(steps_, E);
      }
      processes_[k](0, e).rewind(errors_[first + e].visits[t].size);
    }
    processes_[k].visit(source.in);
    Values by_in(source.by_in, gaussian_size(model.D));
    by_in.setZero();
    for (Index e = 0; e < model.E; ++e) {
      Error& error = errors_[first + e];
      ErrorPath& path = processes_[k](0, e);
      const auto& [std, size, all_carried] = error.visits[t];
      const auto carried = all_carried.topRows(size + 1);
      auto by_carried = error.by_carried.topRows(size + 1);
      const Vector effect = std * sensitivity_.row(first + e), weights = path.weights();
      const RowMatrix propagated = carried.lazyProduct(slope);
      cross_cov_ = propagated.transpose().lazyProduct(weights);

      // The reverse of (R1) and (R2).
      const Vector by_cross_cov = 2 * by_next.cov.lazyProduct(effect);
      const Vector by_effect =
          2 * by_next.cov.lazyProduct(cross_cov_) + by_carried.transpose().lazyProduct(weights);
      path.reverse(by_carried.lazyProduct(effect) + propagated.lazyProduct(by_cross_cov),
                   source.by_in);
      const RowMatrix by_propagated = by_carried + weights.lazyProduct(by_cross_cov.transpose());
      by_next.slope.topRows(E) += carried.transpose().lazyProduct(by_propagated);
      by_carried = by_propagated.lazyProduct(slope.transpose());
      by_carried.row(size).setZero();

      // The error's variance is the output's, less that of the posterior mean.
      const double by_variance =
          std > 0 ? 0.5 * by_effect.dot(sensitivity_.row(first + e)) / std : 0;
      Packed(source.by_out, model.E).cov(e, e) = by_variance;
      sensitivity_.row(first + e) = std * by_effect;
      const Vector unit = Vector::Unit(moments_size(model.D, 1), 1);
      Vector moments(unit.size()), gradient(by_in.size());
      RETURN_IF_ERROR(error.propagation.vjp(source.in, source.in + model.D, {false},
                                            unpack(unit.data(), 1), unpack(moments.data(), 1),
                                            {gradient.data(), gradient.data() + model.D}));
      by_in -= by_variance * gradient;
    }
  }
  // Each row of the sensitivity has been replaced by its cotangent.
  step.evaluator().set_sensitivity_cotangent(step.result(tape), sensitivity_);
  return {};
}

}  // namespace gaussprop::loops
