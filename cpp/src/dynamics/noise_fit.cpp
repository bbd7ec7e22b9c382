#include <algorithm>
#include <cmath>

#include "dynamics/predictor.hpp"

namespace gaussprop::identification {
namespace {

/// Counted on both sides of each ratio in (10), so that noise which no output sees stays as it is.
constexpr double kPseudoCount = 0.1;
/// The factor by which the disturbances' time constant is tried longer and shorter.
constexpr double kTimeFactor = 3;
/// A quicker disturbance than this many steps would be no different from measurement noise.
constexpr double kShortestTime = 2;
/// This share of the process noise's trace on its diagonal lets it be factorised, and lets a
/// direction that has died out grow again.
constexpr double kLeastShare = 1e-8;

double updated(double variance, double squares, double information) {
  return variance * (variance * squares + kPseudoCount) / (variance * information + kPseudoCount);
}

/// `updated` for a covariance matrix. It is unchanged if the sums are not positive definite.
Matrix updated(const Matrix& cov, const Matrix& squares, const Matrix& information) {
  using dense::plain, dense::product, dense::transposed;
  Matrix root = cov;
  root.diagonal().array() += kLeastShare * cov.trace() + kLeastNoise * kLeastShare;
  if (!dense::cholesky(root)) return cov;
  root.triangularView<Eigen::StrictlyUpper>().setZero();
  const auto whitened = [&](const Matrix& sum) {
    Matrix result = product(root, transposed, product(sum, plain, root, plain), plain);
    result.diagonal().array() += kPseudoCount;
    return result;
  };
  Matrix found = whitened(squares), expected = whitened(information);
  if (!found.allFinite() || !dense::cholesky(found) || !dense::cholesky(expected)) return cov;
  found.triangularView<Eigen::StrictlyUpper>().setZero();
  dense::solve(expected, plain, found);
  root = product(root, plain, found, plain);
  return product(root, plain, root, transposed);
}

}  // namespace

void update_noise(Model& model, const Logs& logs, Predictor& predictor, Tape& tape) {
  const simd::PredictorModel& sizes = predictor.sizes();
  const Index n = sizes.states, N = sizes.size;
  const double stationary = 1 / (1 - sizes.disturbance_pole * sizes.disturbance_pole);
  Scores scores(sizes);
  for (Index log = 0; log < Index(logs.ends.size()); ++log) {
    const Index first = logs.starts[log];
    predictor.smooth(predictor.rows(first, logs.ends[log] - first, tape, first), scores);
    // The size of a disturbance at the start of a log depends on its noise too.
    for (Index j = n; j < N; ++j) {
      scores.process_squares(j, j) += stationary * scores.score[j] * scores.score[j];
      scores.process_information(j, j) += stationary * scores.information(j, j);
    }
  }
  if (!scores.process_squares.allFinite() || !scores.process_information.allFinite()) return;
  RowMap cov(model.process_cov.data(), N, N);
  cov.topLeftCorner(n, n) =
      updated(cov.topLeftCorner(n, n), scores.process_squares.topLeftCorner(n, n),
              scores.process_information.topLeftCorner(n, n));
  for (Index j = n; j < N; ++j) {
    cov(j, j) = updated(cov(j, j), scores.process_squares(j, j), scores.process_information(j, j));
  }
  for (Index i = 0; i < sizes.outputs; ++i) {
    double& variance = model.noise_var[i];
    variance = std::max(kLeastNoise,
                        updated(variance, scores.noise_squares[i], scores.noise_information[i]));
  }
  predictor.update_noise();
}

Model fit_noise(Model model, const Logs& logs, Index iterations) {
  check(model, logs);
  Predictor predictor(model, logs);
  const Index T = logs.outputs.shape[0], count = logs.ends.size();
  Tape tape(predictor.sizes(), T, true), trial(predictor.sizes(), T, true);
  std::vector<Vector> starts;
  for (Index log = 0; log < count; ++log) {
    starts.push_back(predictor.find_start(logs.starts[log], logs.ends[log]));
  }
  const auto deviance = [&](Tape& into) {
    predictor.update_noise();
    for (Index log = 0; log < count; ++log) {
      const Index first = logs.starts[log];
      State state = predictor.start(starts[log], false);
      predictor.filter(state, predictor.rows(first, logs.ends[log] - first, into, first));
    }
    return into.deviance(T);
  };
  const bool disturbed = predictor.sizes().size > predictor.sizes().states;
  double factor = kTimeFactor;
  for (Index iteration = 0; iteration < iterations; ++iteration) {
    const double current = deviance(tape), time = model.disturbance_time;
    if (disturbed && iteration % 2 == 1) {
      model.disturbance_time = std::max(std::min(time * factor, double(T)), kShortestTime);
      if (deviance(trial) < current) {
        std::swap(tape, trial);
      } else {
        model.disturbance_time = time;
        factor = 1 / factor;
        predictor.update_noise();
      }
    }
    update_noise(model, logs, predictor, tape);
  }
  return model;
}

}  // namespace gaussprop::identification
