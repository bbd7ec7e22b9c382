#include "gp/model.hpp"

#include <algorithm>

#include "gp/exact.hpp"
#include "gp/series.hpp"
#include "gp/sparse.hpp"

namespace gaussprop {
namespace gp {

void pad_points(const double* rows, Index n, Index D, double* out) noexcept {
  Eigen::Map<Matrix> points(out, simd::padded(n), D);
  points.topRows(n) = Eigen::Map<const RowMatrix>(rows, n, D);
  for (Index row = n; row < points.rows(); ++row) points.row(row) = points.row(n - 1);
}

Matrix pad_points(const double* rows, Index n, Index D) {
  Matrix points(simd::padded(n), D);
  pad_points(rows, n, D, points.data());
  return points;
}

std::shared_ptr<Model> start_model(GpParameters parameters, GpKind kind) {
  auto model = std::make_shared<Model>();
  model->kind = kind;
  model->parameters = std::move(parameters);
  const GpParameters& given = model->parameters;
  const Index D = model->D = given.inputs.shape[1], E = model->E = given.targets.shape[1];
  model->log_likelihood = Array(Shape{E});

  const Eigen::Map<const RowMatrix> lengthscales(given.lengthscales.data(), E, D);
  model->outputs.resize(E);
  for (Index e = 0; e < E; ++e) {
    model->outputs[e].inverse_lengthscales = lengthscales.row(e).cwiseInverse();
  }
  model->shortest = lengthscales.colwise().minCoeff();
  model->magnitude.resize(D);
  measure_inputs(*model);
  return model;
}

void measure_inputs(Model& model) noexcept {
  const Array& given = model.parameters.inputs;
  const Eigen::Map<const RowMatrix> inputs(given.data(), given.shape[0], model.D);
  for (Index d = 0; d < model.D; ++d) {
    const double largest = inputs.col(d).cwiseAbs().maxCoeff();
    model.magnitude[d] = largest > 0 ? std::min(largest, model.shortest[d]) : model.shortest[d];
  }
}

void use_inputs_as_points(Model& model) {
  const Array& inputs = model.parameters.inputs;
  model.set_count(inputs.shape[0]);
  const auto points = std::make_shared<Matrix>(pad_points(inputs.data(), model.filled, model.D));
  model.monomials = series_monomials(model);
  for (Output& output : model.outputs) {
    output.points = points;
    output.beta = Vector::Zero(model.count);
  }
}

void measure_mean(Model& model, Index e) noexcept {
  const auto y = scaled_targets(model.parameters, e);
  Output& output = model.outputs[e];
  const auto beta = output.beta.head(y.size());
  output.beta_squared = beta.squaredNorm();
  // K beta is what the noise leaves of the targets.
  output.squared_norm = beta.dot(y - scaled_noise(model.parameters, e).cwiseProduct(beta));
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

const ColumnNames& GaussianProcess::names() const noexcept {
  static const ColumnNames none;
  return names_ ? *names_ : none;
}

GaussianProcess GaussianProcess::with_names(ColumnNames names) const {
  names.require_sizes(inputs(), outputs());
  GaussianProcess named(model_);
  named.names_ = std::make_shared<const ColumnNames>(std::move(names));
  return named;
}

Index GaussianProcess::bytes() const noexcept {
  Index doubles = parameters().inputs.shape.size() + parameters().targets.shape.size();
  for (const gp::Output& output : model_->outputs) {
    doubles += output.beta.size() + output.factor.size() + output.correction.size() +
               output.pair_weights.size();
  }
  return doubles * static_cast<Index>(sizeof(double));
}

}  // namespace gaussprop
