#include <cmath>

#include "base/checks.hpp"
#include "gp/adjoint.hpp"
#include "gp/propagation.hpp"
#include "pieces/node.hpp"

namespace gaussprop {
namespace pieces {
namespace {

/// Jacobians taken on the way forward spare the reverse pass a second loop over pairs of points.
/// They grow as the fourth power of the sizes, so past this many inputs and outputs they lose.
constexpr Index kMostTaped = 24;

/// The noise_std of a policy's targets, over their signal_std, which keeps its weights moderate.
constexpr double kPolicyNoise = 0.01;

class Process : public Evaluator {
 public:
  Process(const gp::Model& model, const Mode& mode, bool taped)
      : Evaluator(model.D, model.E,
                  taped ? moments_size(model.D, model.E) * gaussian_size(model.D) : 0,
                  model.kind == GpKind::mean_only ? 0 : model.E),
        options_{mode.noise, Cross::slope},
        taped_(taped),
        propagation_(model, mode.threads, mode.derivatives),
        spare_(moments_size(D, E)) {}

  Status forward(const double* in, double* tape) noexcept override {
    Status status =
        taped_ ? record(in, tape) : propagation_.propagate(in, in + D, options_, unpack(tape));
    if (status.ok()) return status;
    return Status::invalid("a Gaussian process refused its input: %s", status.message());
  }

  Status backward(const double* in, const double* tape, const double* cotangent,
                  double* gradient) noexcept override {
    if (!taped_) {
      return propagation_.vjp(in, in + D, options_, unpack(cotangent), unpack(spare_.data()),
                              {gradient, gradient + D}, adjoint_ ? &*adjoint_ : nullptr);
    }
    const Index size = moments_size(D, E);
    const ConstRows by_mean(tape + size, size, D), by_cov(tape + size * (1 + D), size, D * D);
    Rows mean(gradient, 1, D), cov(gradient + D, 1, D * D);
    mean.setZero();
    cov.setZero();
    for (Index k = 0; k < size; ++k) {
      mean += cotangent[k] * by_mean.row(k);
      cov += cotangent[k] * by_cov.row(k);
    }
    return {};
  }

  Site* locate_errors(const double* in, const double* tape, Site* sites,
                      Eigen::Ref<RowMatrix> reach) noexcept override {
    if (errors == 0) return sites;
    reach.setIdentity();
    *sites = {in, tape};
    return sites + 1;
  }

  Status sample(const double* x, double* y, double* tape, Sampler& sampler) override {
    if (errors == 0) return Evaluator::sample(x, y, tape, sampler);
    sampler.evaluate_process(x, y);
    return {};
  }

 protected:
  std::optional<gp::Adjoint> adjoint_;

 private:
  template <class Number>
  MomentArrays<Number> unpack(Number* packed) const noexcept {
    return {packed, packed + E, packed + gaussian_size(E)};
  }

  Status record(const double* in, double* tape) noexcept {
    const Index size = moments_size(D, E);
    const auto from = [&](Index row) {
      return GradientView{tape + size + row * D, tape + size * (1 + D) + row * D * D};
    };
    return propagation_.jacobians(in, in + D, options_, unpack(tape),
                                  {from(0), from(E), from(gaussian_size(E))});
  }

  MomentOptions options_;
  bool taped_;
  gp::Propagation propagation_;
  Vector spare_;
};

/// A mean-only process that sums the gradient by its parameters.
class LearningPolicy final : public Process {
 public:
  LearningPolicy(const gp::Model& model, const Mode& mode)
      : Process(model, mode, false), model_(model) {
    adjoint_.emplace(model);
  }

  void clear_gradient() noexcept override {
    adjoint_->points.setZero();
    adjoint_->beta.setZero();
    adjoint_->log_lengthscales.setZero();
  }

  double* write_gradient(double* out) override {
    const gp::ParameterGradient gradient = gp::ParameterChain(model_)(*adjoint_);
    const Index n = gradient.inputs.rows();
    Rows(out, n, D) = gradient.inputs;
    Rows(out + n * D, n, E) = gradient.targets;
    Rows(out + n * (D + E), E, D) = gradient.log_scales.topRows(D).transpose();
    return out + n * (D + E) + E * D;
  }

 private:
  const gp::Model& model_;
};

Node process_node(const GaussianProcess& process) {
  Node node{{"gaussian_process", {}, {}, process},
            process.inputs(),
            process.outputs(),
            [process](const Mode& mode) {
              const bool small = process.inputs() + process.outputs() <= kMostTaped;
              return std::make_unique<Process>(process.model(), mode, mode.derivatives && small);
            }};
  if (process.kind() != GpKind::mean_only) node.processes = {process};
  node.names = process.names();
  node.work = gp::propagation_work(process.model());
  return node;
}

}  // namespace

Piece rbf_policy(const ArrayView& centres, const ArrayView& targets,
                 const ArrayView& lengthscales) {
  require_finite("centres", centres);
  double largest = 1;
  for (double target : targets) {
    if (std::isfinite(target)) largest = std::max(largest, std::abs(target));
  }
  const GaussianProcess network(
      {centres, targets, lengthscales, scalar(largest), scalar(kPolicyNoise * largest), {}, {}},
      GpKind::mean_only);
  const GpParameters& given = network.parameters();
  const Index n = given.inputs.shape[0], D = network.inputs(), E = network.outputs();

  Node node = process_node(network);
  node.recipe = {"rbf_policy",
                 {{"centres", given.inputs},
                  {"targets", given.targets},
                  {"lengthscales", given.lengthscales}}};
  node.evaluator = [network, fixed = node.evaluator](Mode mode) -> EvaluatorPointer {
    mode.noise = false;
    if (!mode.parameters) return fixed(mode);
    return std::make_unique<LearningPolicy>(network.model(), mode);
  };
  const Index logs = n * (D + E);
  const ConstRows lengths(given.lengthscales.data(), E, D);
  node.parameters = node.scales = Array(Shape{logs + E * D}, 1.0);
  std::copy_n(targets.data, n * E, std::copy_n(centres.data, n * D, node.parameters.data()));
  Rows(node.parameters.data() + logs, E, D) = lengths.array().log();
  Rows(node.scales.data(), n, D).rowwise() = lengths.colwise().minCoeff();
  node.with_parameters = [n, D, E, logs](const double* values) {
    const Vector scales = ConstValues(values + logs, E * D).array().exp();
    return rbf_policy({values, {n, D}}, {values + n * D, {n, E}}, {scales.data(), {E, D}});
  };
  return finish(std::move(node));
}

}  // namespace pieces

Piece::Piece(const GaussianProcess& process)
    : Piece(pieces::finish(pieces::process_node(process))) {}

}  // namespace gaussprop
