#include <algorithm>

#include "base/checks.hpp"
#include "base/workspace_cache.hpp"
#include "compat/gp_arguments.hpp"
#include "compat/shapes.hpp"
#include "gp/propagation.hpp"
#include "platform/parallel.hpp"

namespace gaussprop::compat {
namespace {

/// gp2d returns three moments, and the derivatives of each by five arguments.
constexpr std::size_t kMostOutputs = 18;
/// What gp2 adds to the diagonal of S.
constexpr double kGp2Variance = 1e-6;
/// A thread keeps no larger workspace for gp2d. One this large serves a policy of 2,000 points.
constexpr double kMostKeptBytes = 1 << 26;

/// Appends arrays for the derivatives of M, S and V by `cols` numbers.
void append_derivatives(std::vector<Array>& outputs, Index cols) {
  const Index rows = outputs[0].shape.size() + outputs[1].shape.size() + outputs[2].shape.size();
  require_memory(1.0 * sizeof(double) * rows * cols, "a set of derivatives", "use a smaller model");
  for (std::size_t k = 0; k < 3; ++k) outputs.emplace_back(Shape{outputs[k].shape.size(), cols});
}

/// What the derivatives by a mean-only model's parameters need for each output. PILCO calls gp2d on
/// one policy at every step of a rollout, so this is kept between calls.
struct ParameterWork {
  explicit ParameterWork(const gp::Model& model) {
    require_memory(bytes(model), "a set of derivatives", "use a smaller model");
    for (Index e = 0; e < model.E; ++e) {
      adjoints.emplace_back(model, 1 + model.D + model.E);
      chains.emplace_back(model, e, 1 + model.D + model.E);
    }
  }

  static double bytes(const gp::Model& model) {
    const double n = model.count, D = model.D, E = model.E;
    return sizeof(double) * E * n * (1.5 * n + (2 + D) * (3 + D + E));
  }

  std::vector<gp::Adjoint> adjoints;
  std::vector<gp::ParameterChain> chains;
};

/// Finishes a propagation, and appends the derivatives of M, S and V by the inputs, then the
/// targets, then hyp.
void finish_with_parameters(const GaussianProcess& process, gp::Propagation& started,
                            MomentsView moments, JacobiansView jacobians,
                            std::vector<Array>& outputs) {
  const gp::Model& model = process.model();
  const Index n = model.filled, D = model.D, E = model.E;
  const std::size_t first = outputs.size();
  for (Index cols : {n * D, n * E, (D + 2) * E}) append_derivatives(outputs, cols);
  const CachedWorkspace<ParameterWork, bool> work(
      process.shared_model(), true, ParameterWork::bytes(model) <= kMostKeptBytes,
      [&] { return std::make_unique<ParameterWork>(model); });
  started.finish_adjoints(moments, jacobians, work->adjoints.data(),
                          [&](Index e) { work->chains[e].apply(work->adjoints[e], 0); });

  for (Index e = 0; e < E; ++e) {
    const gp::Adjoint& gradients = work->adjoints[e];
    const auto add = [&](Index column, std::size_t moment, Index row) {
      const auto part = [&](std::size_t k) { return outputs[first + 3 * k + moment].data(); };
      small::Mat(part(0) + row * n * D, n, D) +=
          small::ConstMat(&gradients.points(0, column), model.count, D).topRows(n);
      small::Vec(part(1) + (row * E + e) * n, n) = gradients.beta.col(column).head(n);
      small::Vec(part(2) + (row * E + e) * (D + 2), D + 2) = gradients.log_scales.col(column);
    };
    add(0, 0, e);
    for (Index d = 0; d < D; ++d) add(1 + d, 2, e * D + d);
    for (Index other = 0; other < E; ++other) {
      add(1 + D + other, 1, e * E + other);
      if (other != e) add(1 + D + other, 1, other * E + e);
    }
  }
}

/// M, S and V. With `derivatives`, dMdm, dSdm, dVdm, dMds, dSds and dVds follow, and for a
/// mean-only model the derivatives by its parameters.
std::vector<Array> run(const GaussianProcess& process, const ArrayView& m, const ArrayView& s,
                       MomentOptions options, bool derivatives) {
  const gp::Model& model = process.model();
  const Index D = model.D, E = model.E;
  const std::string reason = "for a model of " + counted(D, "input");
  const ArrayView mean = restore_axes("m", m, {D}, reason),
                  cov = restore_axes("s", s, {D, D}, reason);
  require_finite("m", m);
  const CachedWorkspace<gp::Propagation, std::pair<int, bool>> work(
      process.shared_model(), {max_threads(), derivatives}, true,
      [&] { return std::make_unique<gp::Propagation>(model, max_threads(), derivatives); });
  const Status status = work->start(mean.data, cov.data, options, derivatives, true);
  if (!status.ok()) refuse("s is not a valid covariance: %s", status.message());

  std::vector<Array> outputs;
  outputs.reserve(kMostOutputs);
  outputs.emplace_back(m.shape.rank() == 2 ? Shape{E, 1} : Shape{E});
  outputs.emplace_back(Shape{E, E});
  outputs.emplace_back(Shape{D, E});
  const MomentsView moments{outputs[0].data(), outputs[1].data(), outputs[2].data()};
  if (!derivatives) {
    work->finish(moments);
    return outputs;
  }
  for (Index cols : {D, D * D}) append_derivatives(outputs, cols);
  const auto view = [&](Index k) { return GradientView{outputs[k].data(), outputs[k + 3].data()}; };
  const JacobiansView jacobians{view(3), view(4), view(5)};
  if (model.kind == GpKind::mean_only) {
    finish_with_parameters(process, *work, moments, jacobians, outputs);
  } else {
    work->finish_jacobians(moments, jacobians);
  }
  // The other axes are symmetric, so only those of V need to be put in column-major order.
  for (Array* of_V : {&outputs[5], &outputs[8]}) {
    of_V->values = permute_axes({of_V->data(), {D, E, of_V->shape[1]}}, {1, 0, 2}).values;
  }
  return outputs;
}

}  // namespace

std::vector<Array> gpPo(const ArrayView& X, const ArrayView& input, const ArrayView& target,
                        const ArrayView& m, const ArrayView& s) {
  const GaussianProcess model =
      read_model({"input", "target", "X"}, {input, target, X, {}, {}}, GpKind::exact, m);
  return run(model, m, s, {true, Cross::covariance}, false);
}

std::vector<Array> pilco(Routine routine, bool derivatives, const GpModel& gpmodel,
                         const ArrayView& m, const ArrayView& s) {
  GpKind kind = routine == Routine::gp2 ? GpKind::mean_only : GpKind::exact;
  if (routine == Routine::gp1 && gpmodel.induce.size() > 0) kind = GpKind::fitc;
  const GaussianProcess model =
      read_model({"gpmodel.inputs", "gpmodel.targets", "gpmodel.hyp"}, gpmodel, kind, m);
  std::vector<Array> outputs = run(model, m, s, {false, Cross::slope}, derivatives);
  const Index E = model.outputs();
  for (Index e = 0; routine == Routine::gp2 && e < E; ++e) outputs[1][e * E + e] += kGp2Variance;
  return outputs;
}

}  // namespace gaussprop::compat
