#include "gp/model.hpp"

#include <algorithm>

#include "gp/exact.hpp"
#include "gp/parameters.hpp"
#include "gp/sparse.hpp"

namespace gaussprop {
namespace gp {

Matrix pad_points(const double* rows, Index n, Index D) {
  Matrix points(simd::padded(n), D);
  points.topRows(n) = Eigen::Map<const RowMatrix>(rows, n, D);
  for (Index row = n; row < points.rows(); ++row) points.row(row) = points.row(n - 1);
  return points;
}

std::shared_ptr<Model> start_model(GpParameters parameters, GpKind kind) {
  auto model = std::make_shared<Model>();
  model->kind = kind;
  model->parameters = std::move(parameters);
  const GpParameters& given = model->parameters;
  const Index n = given.inputs.shape[0];
  const Index D = model->D = given.inputs.shape[1], E = model->E = given.targets.shape[1];
  model->log_likelihood = Array(Shape{E});

  const Eigen::Map<const RowMatrix> lengthscales(given.lengthscales.data(), E, D);
  model->outputs.resize(E);
  for (Index e = 0; e < E; ++e) {
    model->outputs[e].inverse_lengthscales = lengthscales.row(e).cwiseInverse();
  }
  model->shortest = lengthscales.colwise().minCoeff();
  const Vector largest =
      Eigen::Map<const RowMatrix>(given.inputs.data(), n, D).cwiseAbs().colwise().maxCoeff();
  model->magnitude =
      (largest.array() > 0).select(largest.cwiseMin(model->shortest), model->shortest);
  return model;
}

Vector scaled_targets(const GpParameters& parameters, Index output) {
  const Shape& shape = parameters.targets.shape;
  const Eigen::Map<const RowMatrix> targets(parameters.targets.data(), shape[0], shape[1]);
  return (targets.col(output).array() - parameters.prior_mean[output]) /
         parameters.signal_std[output];
}

Vector scaled_noise(const GpParameters& parameters, Index output) {
  const Shape& shape = parameters.targets.shape;
  const double signal = parameters.signal_std[output];
  const double ratio = parameters.noise_std[output] / signal;
  Vector noise = Vector::Constant(shape[0], ratio * ratio);
  if (!parameters.extra_noise_var.values.empty()) {
    const Eigen::Map<const RowMatrix> extra(parameters.extra_noise_var.data(), shape[0], shape[1]);
    noise += extra.col(output) / signal / signal;
  }
  return noise;
}

}  // namespace gp

GaussianProcess::GaussianProcess(const GpArguments& arguments, GpKind kind) {
  const std::shared_ptr<gp::Model> model = gp::start_model(gp::checked(arguments, kind), kind);
  gp::is_sparse(kind) ? gp::condition_sparsely(*model) : gp::condition_exactly(*model);
  model_ = model;
}

Index GaussianProcess::inputs() const noexcept { return model_->D; }
Index GaussianProcess::outputs() const noexcept { return model_->E; }
GpKind GaussianProcess::kind() const noexcept { return model_->kind; }
const GpParameters& GaussianProcess::parameters() const noexcept { return model_->parameters; }
const Array& GaussianProcess::log_likelihood() const noexcept { return model_->log_likelihood; }

Index GaussianProcess::bytes() const noexcept {
  Index doubles = parameters().inputs.shape.size() + parameters().targets.shape.size();
  for (const gp::Output& output : model_->outputs) {
    doubles += output.beta.size() + output.factor.size() + output.correction.size() +
               output.pair_weights.size();
  }
  return doubles * static_cast<Index>(sizeof(double));
}

}  // namespace gaussprop
