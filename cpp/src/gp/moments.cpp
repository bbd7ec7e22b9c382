#include "gaussprop/gp_moments.hpp"

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <vector>

#include "base/checks.hpp"
#include "gp/propagation.hpp"
#include "platform/interrupt.hpp"
#include "platform/parallel.hpp"

namespace gaussprop {
namespace {

template <class Number>
MomentArrays<Number> item_of(MomentArrays<Number> all, Index item, const gp::Model& model) {
  const Index skipped = item * model.E;
  return {all.mean + skipped, all.cov + skipped * model.E, all.cross + skipped * model.D};
}

GradientView item_of(GradientView all, Index item, const gp::Model& model) {
  return {all.mean + item * model.D, all.cov + item * model.D * model.D};
}

/// How many inputs of a batch take turns at each output. That pays where the caches of all the
/// outputs outgrow the CPU's, and those of one do not.
Index inputs_per_fetch(const gp::Model& model) {
  const gp::Output& output = model.outputs[0];
  const double bytes = 8.0 * (output.factor.size() + output.pair_weights.size());
  return model.E * bytes > 24e6 && bytes < 16e6 ? 8 : 1;
}

}  // namespace

GpWorkspace::GpWorkspace(const GaussianProcess& model, int threads)
    : model_(model),
      propagation_(std::make_unique<gp::Propagation>(model.model(), threads, true)) {}
GpWorkspace::GpWorkspace(GpWorkspace&&) noexcept = default;
GpWorkspace& GpWorkspace::operator=(GpWorkspace&&) noexcept = default;
GpWorkspace::~GpWorkspace() = default;

Status GpWorkspace::propagate(const double* mean, const double* cov, MomentOptions options,
                              MomentsView out) noexcept {
  return propagation_->propagate(mean, cov, options, out);
}

Status GpWorkspace::jacobians(const double* mean, const double* cov, MomentOptions options,
                              MomentsView out, JacobiansView jacobians) noexcept {
  return propagation_->jacobians(mean, cov, options, out, jacobians);
}

Status GpWorkspace::vjp(const double* mean, const double* cov, MomentOptions options,
                        Cotangents cotangents, MomentsView out, GradientView gradient) noexcept {
  return propagation_->vjp(mean, cov, options, cotangents, out, gradient);
}

int GpWorkspace::series_degree() const noexcept { return propagation_->series_degree(); }

GpBatch::GpBatch(const GaussianProcess& model, const ArrayView& mean, const ArrayView& cov)
    : model_(model.model()),
      mean_(mean.data),
      cov_(cov.data),
      mean_shape_(leading_axes("mean", mean, {model_.D}, model_.D)),
      cov_shape_(leading_axes("cov", cov, {model_.D, model_.D}, model_.D)),
      shape_(broadcast_batches("mean", mean_shape_, "cov", cov_shape_)) {}

/// Starts a propagation at each input, and calls finish(propagation, item).
template <class Finish>
void GpBatch::for_each(MomentOptions options, bool derivatives, Finish finish) const {
  const Index items = shape_.size(), D = model_.D;
  const double work = gp::propagation_work(model_);
  const Index checks = work > 1e7 ? 1 : 32;
  const auto start = [&](gp::Propagation& propagation, Index item) {
    if (item % checks == checks - 1) check_interrupt();
    const Status status = propagation.start(
        mean_ + broadcast_source(mean_shape_, shape_, item) * D,
        cov_ + broadcast_source(cov_shape_, shape_, item) * D * D, options, derivatives, true);
    if (status.ok()) return;
    if (shape_.rank() == 0) status.raise();
    throw std::invalid_argument(std::string(status.message()) + " (at " +
                                element_name("batch", shape_, item) + ")");
  };

  // Each thread takes whole inputs if there are enough to go round. Otherwise they share each one.
  const int threads = max_threads();
  if (items < 2 || (items < 4 * threads && work > 1e7) || items * work < 4e5) {
    const auto propagation = model_.spare.borrow(model_, threads, derivatives);
    for (Index item = 0; item < items; ++item) {
      start(*propagation, item);
      finish(*propagation, item);
    }
    return;
  }
  const Index block = std::clamp<Index>(items / (16 * threads), 1, 32);
  const Index group = std::min(block, inputs_per_fetch(model_));
  std::vector<std::optional<gp::Propagation>> propagations(threads * group);
  parallel_for((items + block - 1) / block, threads, [&](Index task, int thread) {
    std::optional<gp::Propagation>* own = &propagations[thread * group];
    const Index last = std::min(items, (task + 1) * block);
    for (Index first = task * block; first < last; first += group) {
      const Index size = std::min(group, last - first);
      for (Index k = 0; k < size; ++k) {
        if (!own[k]) own[k].emplace(model_, 1, derivatives);
        start(*own[k], first + k);
      }
      for (Index e = 0; size > 1 && e < model_.E; ++e) {
        check_interrupt();
        for (Index k = 0; k < size; ++k) own[k]->sum_output(e);
      }
      for (Index k = 0; k < size; ++k) finish(*own[k], first + k);
    }
  });
}

void GpBatch::propagate(MomentOptions options, MomentsView out) const {
  for_each(options, false,
           [&](gp::Propagation& work, Index item) { work.finish(item_of(out, item, model_)); });
}

void GpBatch::jacobians(MomentOptions options, MomentsView out, JacobiansView jacobians) const {
  const Index D = model_.D, E = model_.E;
  for_each(options, true, [&](gp::Propagation& work, Index item) {
    work.finish_jacobians(
        item_of(out, item, model_),
        {item_of(jacobians.mean, item * E, model_), item_of(jacobians.cov, item * E * E, model_),
         item_of(jacobians.cross, item * D * E, model_)});
  });
}

void GpBatch::vjp(MomentOptions options, const ArrayView& mean_cotangent,
                  const ArrayView& cov_cotangent, const ArrayView& cross_cotangent, MomentsView out,
                  GradientView gradient) const {
  const Index D = model_.D, E = model_.E;
  Array stretched[3];
  const auto full = [&](const char* name, const ArrayView& given, const Shape& inner, Array& copy) {
    require_finite(name, given);
    if (given.shape == shape_ + inner) return given.data;
    copy = broadcast(name, given, shape_ + inner, "to match its moment");
    return static_cast<const double*>(copy.data());
  };
  const Cotangents cotangents{full("mean_cotangent", mean_cotangent, {E}, stretched[0]),
                              full("cov_cotangent", cov_cotangent, {E, E}, stretched[1]),
                              full("cross_cov_cotangent", cross_cotangent, {D, E}, stretched[2])};
  for_each(options, true, [&](gp::Propagation& work, Index item) {
    work.finish(item_of(out, item, model_));
    work.pull_back(item_of(cotangents, item, model_), item_of(gradient, item, model_));
  });
}

}  // namespace gaussprop
