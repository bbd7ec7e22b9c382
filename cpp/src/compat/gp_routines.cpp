#include <algorithm>

#include "base/checks.hpp"
#include "base/workspace_cache.hpp"
#include "compat/gp_arguments.hpp"
#include "compat/shapes.hpp"
#include "gp/propagation.hpp"
#include "platform/interrupt.hpp"
#include "platform/parallel.hpp"

namespace gaussprop::compat {
namespace {

/// gp2d returns three moments, and the derivatives of each by five arguments.
constexpr std::size_t kMostOutputs = 18;
/// What gp2 adds to the diagonal of S.
constexpr double kGp2Variance = 1e-6;

/// Appends arrays for the derivatives of M, S and V by `cols` numbers.
void append_derivatives(std::vector<Array>& outputs, Index cols) {
  const Index rows = outputs[0].shape.size() + outputs[1].shape.size() + outputs[2].shape.size();
  require_memory(1.0 * sizeof(double) * rows * cols, "a set of derivatives", "use a smaller model");
  for (std::size_t k = 0; k < 3; ++k) outputs.emplace_back(Shape{outputs[k].shape.size(), cols});
}

/// Appends the derivatives of M, S and V by the inputs, then the targets, then hyp.
void differentiate_by_parameters(const gp::Model& model, gp::Propagation& finished,
                                 std::vector<Array>& outputs) {
  const Index n = model.parameters.inputs.shape[0], D = model.D, E = model.E;
  const std::size_t first = outputs.size();
  for (Index cols : {n * D, n * E, (D + 2) * E}) append_derivatives(outputs, cols);
  const gp::ParameterChain chain(model);
  Vector unused(D + D * D);
  for (std::size_t moment = 0; moment < 3; ++moment) {
    for (Index row = 0; row < outputs[moment].shape.size(); ++row) {
      // S is symmetric, so the row for an entry serves its mirror image too.
      const Index mirror = moment == 1 ? row % E * E + row / E : row;
      if (mirror < row) continue;
      check_interrupt();
      Array unit[] = {Array(Shape{E}), Array(Shape{E, E}), Array(Shape{D, E})};
      unit[moment][moment == 2 ? row % D * E + row / D : row] = 1;
      gp::Adjoint adjoint(model);
      finished.pull_back({unit[0].data(), unit[1].data(), unit[2].data()},
                         {unused.data(), unused.data() + D}, &adjoint);
      const gp::ParameterGradient gradient = chain(adjoint);
      std::size_t output = first + moment;
      for (const Matrix* part : {&gradient.inputs, &gradient.targets, &gradient.log_scales}) {
        for (Index to : {row, mirror}) {
          std::copy_n(part->data(), part->size(), outputs[output].data() + to * part->size());
        }
        output += 3;
      }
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
  work->finish_jacobians(moments, {view(3), view(4), view(5)});
  // The other axes are symmetric, so only those of V need to be put in column-major order.
  for (Array* of_V : {&outputs[5], &outputs[8]}) {
    of_V->values = permute_axes({of_V->data(), {D, E, of_V->shape[1]}}, {1, 0, 2}).values;
  }
  if (model.kind == GpKind::mean_only) differentiate_by_parameters(model, *work, outputs);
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
