#include "dynamics/predictor.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/checks.hpp"
#include "platform/interrupt.hpp"

namespace gaussprop::identification {
namespace {

using simd::padded;

/// The rows that decide where a log starts. By then the filter has forgotten most of its start.
constexpr Index kStartRows = 40;
/// Each halves the digits that linearising the first rows loses.
constexpr int kStartRefinements = 2;

Index map_size(const Array& centres, Index rows, Index features) {
  return rows * (features + centres.shape[0]) + centres.shape[1] * features;
}

void require_matrix(const char* name, const ArrayView& array) {
  if (array.shape.rank() == 2) return;
  refuse("%s must be a matrix, got shape %s", name, array.shape.text().c_str());
}

}  // namespace

Array as_array(const Eigen::Ref<const RowMatrix>& matrix) {
  Array array({matrix.rows(), matrix.cols()});
  RowMap(array.data(), matrix.rows(), matrix.cols()) = matrix;
  return array;
}

void check(const Model& model, const Logs& logs) {
  require_matrix("outputs", logs.outputs);
  require_matrix("controls", logs.controls);
  for (const Array* array : {&model.transition_centres, &model.observation_centres,
                             &model.process_cov, &model.typical_states, &model.initial_cov}) {
    require_matrix("each of a model's centres, states and covariances", *array);
    require_finite("a model's centres, states and covariances", *array);
  }
  const Index T = logs.outputs.shape[0], P = logs.outputs.shape[1], U = logs.controls.shape[1];
  const Index n = model.typical_states.shape[1], N = model.process_cov.shape[0] == n ? n : n + P;
  if (model.integrators < 0 || model.integrators > std::min(n, P) ||
      model.typical_states.values.empty() || P == 0 ||
      !(model.disturbance_time > 0 && std::isfinite(model.disturbance_time))) {
    refuse(
        "a model needs a state, an output, no more integrators than either, and a positive "
        "disturbance_time");
  }
  const char* reason = "to match the model's states, controls and outputs";
  const Index F = n + model.integrators + U + 1;
  const Index p =
      map_size(model.transition_centres, n, F) + map_size(model.observation_centres, P, F);
  require_shape("parameters", model.parameters, {p}, reason);
  require_shape("process_cov", model.process_cov, {N, N}, reason);
  require_shape("initial_cov", model.initial_cov, {n, n}, reason);
  require_shape("noise_var", model.noise_var, {P}, reason);
  require_shape("controls", logs.controls, {T, U}, "to match the outputs");
  require_finite("parameters", model.parameters);
  require_positive("noise_var", model.noise_var);
  bool in_order = logs.starts.size() == logs.ends.size();
  for (std::size_t log = 0; in_order && log < logs.ends.size(); ++log) {
    in_order = logs.starts[log] >= (log > 0 ? logs.ends[log - 1] : 0) &&
               logs.starts[log] <= logs.ends[log] && logs.ends[log] <= T;
  }
  if (!in_order) refuse("the logs must follow each other within %td rows", T);
}

Tape::Tape(const simd::PredictorModel& sizes, Index rows, bool with_slopes)
    : errors(RowMatrix::Zero(rows, sizes.outputs)),
      variances(errors),
      gains(rows, sizes.outputs * sizes.size),
      slopes(with_slopes ? rows : 0, sizes.size * (padded(sizes.outputs) + padded(sizes.size))) {}

double Tape::deviance(Index count) const {
  double total = 0;
  for (Index at = 0; at < count * errors.cols(); ++at) {
    const double error = errors.data()[at], variance = variances.data()[at];
    if (variance != 0) total += std::log(variance) + error * error / variance;
  }
  return std::isnan(total) ? std::numeric_limits<double>::infinity() : total;
}

Scores::Scores(const simd::PredictorModel& sizes)
    : score(Vector::Zero(padded(sizes.size))),
      noise_squares(Vector::Zero(sizes.outputs)),
      noise_information(noise_squares),
      information(RowMatrix::Zero(sizes.size, padded(sizes.size))),
      process_squares(information),
      process_information(information) {}

simd::FeatureMap Predictor::lay_out(Map& map, const Array& centres, Index rows, Index features,
                                    Index first_parameter) {
  const ConstRowMap points = as_matrix(centres);
  const Index m = points.rows(), r = points.cols();
  map.weights.setZero(features + m, padded(rows));
  map.projection.setZero(features, padded(r));
  map.centres.setZero(r, padded(m));
  map.whitening.setZero(m, padded(m));
  Matrix kernel(m, m), inverse = Matrix::Identity(m, m);
  for (Index k = 0; k < m; ++k) {
    map.centres.col(k) = points.row(k).transpose();
    for (Index j = 0; j <= k; ++j) {
      kernel(k, j) = std::exp(-0.5 * (points.row(k) - points.row(j)).squaredNorm());
    }
    kernel(k, k) += kInducingVariance;
  }
  if (m > 0) {
    if (!dense::cholesky(kernel)) refuse("a model's centres are out of range");
    dense::solve(kernel, dense::plain, inverse);
    map.whitening.leftCols(m) = inverse.transpose();
  }
  return {rows,
          r,
          m,
          first_parameter,
          map.weights.data(),
          map.projection.data(),
          map.centres.data(),
          map.whitening.data()};
}

simd::PredictorModel Predictor::lay_out(const Model& model, Index controls, Map& transition,
                                        Map& observation) {
  simd::PredictorModel packed{};
  packed.integrators = model.integrators;
  packed.angles = model.angles;
  packed.states = model.initial_cov.shape[0];
  packed.size = model.process_cov.shape[0];
  packed.controls = controls;
  packed.outputs = model.noise_var.shape[0];
  const Index F = packed.features = packed.states + packed.integrators + controls + 1;
  packed.parameters = model.parameters.shape[0];
  packed.transition = lay_out(transition, model.transition_centres, packed.states, F, 0);
  packed.observation = lay_out(observation, model.observation_centres, packed.outputs, F,
                               map_size(model.transition_centres, packed.states, F));
  return packed;
}

Predictor::Predictor(const Model& model, const Logs& logs, double forgetting)
    : model_(model),
      logs_(logs),
      packed_(lay_out(model, logs.controls.shape[1], transition_, observation_)),
      process_cov_(RowMatrix::Zero(packed_.size, padded(packed_.size))),
      scratch_(Vector::Zero(kernels_.scratch_size(packed_))),
      start_tape_(packed_, kStartRows, true) {
  packed_.forgetting = forgetting;
  set_parameters(model.parameters.data());
  update_noise();
}

void Predictor::set_parameters(const double* parameters) {
  const Index F = packed_.features;
  const auto set = [&](Map& map, const simd::FeatureMap& sizes) {
    const Index m = sizes.points, r = sizes.projections;
    const ConstRowMap weights(parameters + sizes.first_parameter, sizes.rows, F + m);
    for (Index i = 0; i < sizes.rows; ++i) {
      map.weights.col(i).head(F) = weights.row(i).head(F).transpose();
      for (Index k = 0; k < m; ++k) {
        map.weights(F + k, i) = map.whitening.row(k).head(m).dot(weights.row(i).tail(m));
      }
    }
    map.projection.leftCols(r) = ConstRowMap(weights.data() + weights.size(), r, F).transpose();
  };
  set(transition_, packed_.transition);
  set(observation_, packed_.observation);
}

void Predictor::update_noise() {
  process_cov_.leftCols(packed_.size) = as_matrix(model_.process_cov);
  packed_.process_cov = process_cov_.data();
  packed_.noise_var = model_.noise_var.data();
  packed_.disturbance_pole = std::exp(-1 / model_.disturbance_time);
}

State Predictor::start(const Vector& mean, bool with_sensitivity) const {
  const Index n = packed_.states, N = packed_.size;
  State state{Vector::Zero(padded(N)), RowMatrix::Zero(N, padded(N)),
              RowMatrix::Zero(with_sensitivity ? N : 0, padded(packed_.parameters))};
  state.mean.head(n) = mean;
  state.cov.topLeftCorner(n, n) = as_matrix(model_.initial_cov);
  const double pole = packed_.disturbance_pole;
  for (Index j = n; j < N; ++j) state.cov(j, j) = process_cov_(j, j) / (1 - pole * pole);
  return state;
}

Vector Predictor::find_start(Index first, Index end) {
  const ConstRowMap typical = as_matrix(model_.typical_states), outputs = as_matrix(logs_.outputs);
  const bool linear =
      packed_.transition.points + packed_.observation.points + packed_.integrators == 0;
  const Index count = std::min(end - first, kStartRows);
  Vector best = typical.row(0).transpose();
  if (linear || count == 0) return best;
  double least = std::numeric_limits<double>::infinity();
  for (Index k = 0; k < typical.rows(); ++k) {
    Vector mean = typical.row(k).transpose();
    for (Index t = first + count - 1; t >= first; --t) {
      for (Index j = 0; j < packed_.integrators; ++j) {
        if (!std::isnan(outputs(t, j))) mean[j] = outputs(t, j);
      }
    }
    State state = start(mean, false);
    filter(state, rows(first, count, start_tape_, 0));
    if (const double deviance = start_tape_.deviance(count); deviance < least) {
      least = deviance;
      best = mean;
    }
  }
  for (int k = 0; k < kStartRefinements; ++k) refine_start(first, end, best);
  return best;
}

void Predictor::refine_start(Index first, Index end, Vector& mean) {
  const Index count = std::min(end - first, kStartRows), n = packed_.states;
  const simd::PredictorRows taped = rows(first, count, start_tape_, 0);
  State state = start(mean, false);
  filter(state, taped);
  const double before = start_tape_.deviance(count);
  Scores scores(packed_);
  smooth(taped, scores);
  const Vector moved = mean + as_matrix(model_.initial_cov).lazyProduct(scores.score.head(n));
  state = start(moved, false);
  filter(state, taped);
  if (start_tape_.deviance(count) < before) mean = moved;
}

simd::PredictorRows Predictor::rows(Index first, Index count) const {
  return {count, logs_.outputs.data + first * packed_.outputs,
          logs_.controls.data + first * packed_.controls};
}

simd::PredictorRows Predictor::rows(Index first, Index count, Tape& tape, Index at) const {
  simd::PredictorRows found = rows(first, count);
  const auto row = [&](RowMatrix& table) { return table.data() + at * table.cols(); };
  found.errors = row(tape.errors);
  found.variances = row(tape.variances);
  found.gains = row(tape.gains);
  if (tape.slopes.rows() > 0) found.slopes = row(tape.slopes);
  return found;
}

void Predictor::filter(State& state, const simd::PredictorRows& rows) {
  check_interrupt();
  const auto or_null = [](RowMatrix& matrix) { return matrix.size() ? matrix.data() : nullptr; };
  kernels_.filter(packed_, {state.mean.data(), or_null(state.cov), or_null(state.sensitivity)},
                  rows, scratch_.data());
}

void Predictor::smooth(const simd::PredictorRows& rows, Scores& scores) {
  scores.score.setZero();
  scores.information.setZero();
  kernels_.smooth(packed_,
                  {scores.score.data(), scores.information.data(), scores.process_squares.data(),
                   scores.process_information.data(), scores.noise_squares.data(),
                   scores.noise_information.data()},
                  rows, scratch_.data());
}

}  // namespace gaussprop::identification
