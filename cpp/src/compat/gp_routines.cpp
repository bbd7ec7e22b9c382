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

/// One call's checked input and the arrays M, S and V.
class Call {
 public:
  Call(const GaussianProcess& process, const ArrayView& m, const ArrayView& s,
       MomentOptions options, bool derivatives)
      : model_(process.model()),
        options_(options),
        work_(process.shared_model(), {max_threads(), derivatives}, true, [&] {
          return std::make_unique<gp::Propagation>(model_, max_threads(), derivatives);
        }) {
    const Index D = model_.D, E = model_.E;
    const std::string reason = "for a model of " + counted(D, "input");
    m_ = restore_axes("m", m, {D}, reason).data;
    s_ = restore_axes("s", s, {D, D}, reason).data;
    require_finite("m", m);
    outputs_.reserve(kMostOutputs);
    outputs_.emplace_back(m.shape.rank() == 2 ? Shape{E, 1} : Shape{E});
    outputs_.emplace_back(Shape{E, E});
    outputs_.emplace_back(Shape{D, E});
  }

  void propagate() {
    start(false);
    work_->finish(moments());
  }

  /// Appends dMdm, dSdm, dVdm, dMds, dSds and dVds.
  void differentiate() {
    const Index D = model_.D, E = model_.E;
    for (Index cols : {D, D * D}) append_derivatives(cols);
    const auto view = [&](Index k) {
      return GradientView{outputs_[k].data(), outputs_[k + 3].data()};
    };
    start(true);
    work_->finish_jacobians(moments(), {view(3), view(4), view(5)});
    // The other axes are symmetric, so only those of V need to be put in column-major order.
    for (Array* of_v : {&outputs_[5], &outputs_[8]}) {
      of_v->values = permute_axes({of_v->data(), {D, E, of_v->shape[1]}}, {1, 0, 2}).values;
    }
  }

  /// After differentiate, appends the derivatives of M, S and V by the inputs, then the targets,
  /// then hyp.
  void differentiate_by_parameters() {
    const Index n = model_.parameters.inputs.shape[0], D = model_.D, E = model_.E;
    const std::size_t first = outputs_.size();
    for (Index cols : {n * D, n * E, (D + 2) * E}) append_derivatives(cols);
    const gp::ParameterChain chain(model_);
    Vector unused(D + D * D);
    for (std::size_t moment = 0; moment < 3; ++moment) {
      for (Index row = 0; row < outputs_[moment].shape.size(); ++row) {
        // S is symmetric, so the row for an entry serves its mirror image too.
        const Index mirror = moment == 1 ? row % E * E + row / E : row;
        if (mirror < row) continue;
        check_interrupt();
        Array unit[] = {Array(Shape{E}), Array(Shape{E, E}), Array(Shape{D, E})};
        unit[moment][moment == 2 ? row % D * E + row / D : row] = 1;
        gp::Adjoint adjoint(model_);
        work_->pull_back({unit[0].data(), unit[1].data(), unit[2].data()},
                         {unused.data(), unused.data() + D}, &adjoint);
        const gp::ParameterGradient gradient = chain(adjoint);
        std::size_t output = first + moment;
        for (const Matrix* part : {&gradient.inputs, &gradient.targets, &gradient.log_scales}) {
          for (Index to : {row, mirror}) {
            std::copy_n(part->data(), part->size(), outputs_[output].data() + to * part->size());
          }
          output += 3;
        }
      }
    }
  }

  std::vector<Array> take() { return std::move(outputs_); }

 private:
  void start(bool derivatives) {
    const Status status = work_->start(m_, s_, options_, derivatives, true);
    if (!status.ok()) Status::invalid("s is not a valid covariance: %s", status.message()).raise();
  }

  MomentsView moments() { return {outputs_[0].data(), outputs_[1].data(), outputs_[2].data()}; }

  void append_derivatives(Index cols) {
    require_memory(1.0 * sizeof(double) * model_.E * (1 + model_.E + model_.D) * cols,
                   "a set of derivatives", "use a smaller model");
    for (std::size_t k = 0; k < 3; ++k)
      outputs_.emplace_back(Shape{outputs_[k].shape.size(), cols});
  }

  const gp::Model& model_;
  MomentOptions options_;
  CachedWorkspace<gp::Propagation, std::pair<int, bool>> work_;
  const double *m_, *s_;
  std::vector<Array> outputs_;
};

}  // namespace

std::vector<Array> gpPo(const ArrayView& X, const ArrayView& input, const ArrayView& target,
                        const ArrayView& m, const ArrayView& s) {
  const GaussianProcess model =
      read_model({"input", "target", "X"}, {input, target, X, {}, {}}, GpKind::exact, m);
  Call call(model, m, s, {true, Cross::covariance}, false);
  call.propagate();
  return call.take();
}

std::vector<Array> pilco(Routine routine, bool derivatives, const GpModel& gpmodel,
                         const ArrayView& m, const ArrayView& s) {
  GpKind kind = routine == Routine::gp2 ? GpKind::mean_only : GpKind::exact;
  if (routine == Routine::gp1 && gpmodel.induce.size() > 0) kind = GpKind::fitc;
  const GaussianProcess model =
      read_model({"gpmodel.inputs", "gpmodel.targets", "gpmodel.hyp"}, gpmodel, kind, m);
  Call call(model, m, s, {false, Cross::slope}, derivatives);
  derivatives ? call.differentiate() : call.propagate();
  if (routine != Routine::gp2) return call.take();

  if (derivatives) call.differentiate_by_parameters();
  std::vector<Array> outputs = call.take();
  for (Index e = 0; e < model.outputs(); ++e) outputs[1][e * (model.outputs() + 1)] += kGp2Variance;
  return outputs;
}

}  // namespace gaussprop::compat
