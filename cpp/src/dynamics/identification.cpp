#include <algorithm>
#include <cmath>

#include "base/checks.hpp"
#include "dynamics/predictor.hpp"

namespace gaussprop::identification {
namespace {

/// Marquardt's damping: where it starts, its factor after a good or a bad step, the tries at one
/// step, and the share of it that scales with the Hessian's diagonal.
constexpr double kFirstDamping = 0.1, kDampingFactor = 5, kDiagonalShare = 0.01;
constexpr int kTries = 10;
/// Fitting a parameter to noise alone gains one in (6), so a step that gains less than this for
/// each changes nothing that the logs can tell. The fit ends after so many such steps in a row,
/// which spans an update of the precisions.
constexpr double kSmallGain = 0.01;
constexpr Index kEvidenceInterval = 4;
/// The hyperprior in (8), as one more weight of this square, and the range of a precision.
constexpr double kTypicalSquare = 1e-4, kLeastPrecision = 1e-2, kMostPrecision = 1e6;
/// However correlated its errors, a log counts as this many independent rows.
constexpr double kLeastIndependentRows = 20;
/// The autocorrelation is summed over lags that grow by this share, which bounds its cost.
constexpr Index kLagGrowth = 8;
/// With no process noise, a filter still corrects an unstable model, which could then pass for one
/// that simulates well. This factor on its covariance leaves it only the start of a log to correct.
constexpr double kSimulationForgetting = 0.9;
/// The noise is first fitted to the starting model by this many passes.
constexpr int kNoisePasses = 3;

/// The integrated autocorrelation time of a series, up to its first negative lag.
double autocorrelation_time(const Vector& series) {
  const Index T = series.size();
  const double most = std::max(1.0, T / kLeastIndependentRows), power = series.squaredNorm();
  double time = 1;
  for (Index lag = 1, width = 1; lag < T && time < most; lag += width) {
    const double correlation = series.head(T - lag).dot(series.tail(T - lag)) / power;
    if (!(correlation > 0)) break;
    width = 1 + lag / kLagGrowth;
    time += 2 * width * correlation;
  }
  return std::min(time, most);
}

class Fitter {
 public:
  Fitter(Model& model, const Logs& logs, const Prior& prior, const FitOptions& options)
      : model_(model),
        logs_(logs),
        prior_(prior),
        options_(options),
        T(logs.outputs.shape[0]),
        P(logs.outputs.shape[1]),
        predictor_(model, logs, std::isinf(options.horizon) ? kSimulationForgetting : 1),
        tape_(predictor_.sizes(), T, options.horizon == 0),
        precisions_(prior.precisions),
        states_({T, predictor_.sizes().states}),
        jacobians_(Predictor::kBlockRows * P, simd::padded(predictor_.sizes().parameters)) {
    for (Index k = 0; k < Index(prior.groups.size()); ++k) {
      if (prior.groups[k] >= 0) free_.push_back(k);
    }
    q = free_.size();
    block_.resize(q + 1, jacobians_.rows());
    for (Index log = 0; log < Index(logs.ends.size()); ++log) {
      starts_.push_back(predictor_.find_start(logs.starts[log], logs.ends[log]));
    }
  }

  Fit run() {
    for (int pass = 0; pass < kNoisePasses; ++pass) {
      if (!filter(0)) return {};
      adapt_noise();
    }
    for (Index iteration = 0, small = 0;
         iteration < options_.iterations && small < kEvidenceInterval; ++iteration) {
      if (!filter(1)) return {};
      if (iteration % kEvidenceInterval == kEvidenceInterval - 1) update_precisions();
      // The step overwrites the tape's errors, and reads only its gains and variances.
      adapt_noise();
      small = step() < kSmallGain * q ? small + 1 : 0;
    }
    return filter(options_.folds) ? result() : Fit{};
  }

 private:
  /// Fills the tape and the weights, and unless `folds` is zero the sums of squares for each fold.
  /// False if the predictions are not finite.
  bool filter(Index folds) {
    squares_.assign(folds, Matrix::Zero(q + 1, q + 1));
    for (Index log = 0; log < Index(starts_.size()); ++log) {
      const Index end = logs_.ends[log];
      predictor_.refine_start(logs_.starts[log], end, starts_[log]);
      State state = predictor_.start(starts_[log], folds > 0);
      for (Index first = logs_.starts[log], count; first < end; first += count) {
        const Index fold = fold_of(first, T, folds);
        const Index last = folds > 0 ? std::min(end, fold_start(fold + 1, T, folds)) : end;
        count = std::min(last - first, Predictor::kBlockRows);
        simd::PredictorRows rows = predictor_.rows(first, count, tape_, first);
        rows.states = &states_[first * states_.shape[1]];
        if (folds > 0) rows.jacobians = jacobians_.data();
        predictor_.filter(state, rows);
        if (folds > 0) add_squares(rows, squares_[fold]);
      }
    }
    if (!tape_.errors.allFinite() || !tape_.variances.allFinite()) return false;
    weights_ = (tape_.variances.array() > 0).select(tape_.variances.array().rsqrt(), 0);
    double time = 0;
    for (Index i = 0; i < P; ++i) {
      time += autocorrelation_time(tape_.errors.col(i).cwiseProduct(weights_.col(i))) / P;
    }
    if (folds == 0) return true;
    const auto seen = tape_.variances.array() > 0;
    variance_ = time * std::exp(seen.select(tape_.variances.array().log(), 0).sum() / seen.count());
    if (least_variance_ < 0) least_variance_ = options_.least_variance * variance_;
    time *= std::max(1.0, least_variance_ / variance_);
    weights_ /= std::sqrt(time);
    total_.setZero(q + 1, q + 1);
    for (Matrix& squares : squares_) total_ += squares /= time;
    return total_.allFinite();
  }

  /// Adds the lower triangle of [J e]' [J e], with each row over its standard deviation.
  void add_squares(const simd::PredictorRows& rows, Matrix& squares) {
    Index used = 0;
    for (Index at = 0; at < rows.count * P; ++at) {
      if (rows.variances[at] == 0) continue;
      const double weight = 1 / std::sqrt(rows.variances[at]), *jacobian = &jacobians_(at, 0);
      double* column = &block_(0, used++);
      for (Index k = 0; k < q; ++k) column[k] = weight * jacobian[free_[k]];
      column[q] = weight * rows.errors[at];
    }
    if (used > 0) dense::add_square(1, block_.leftCols(used), dense::plain, squares);
  }

  void adapt_noise() {
    if (options_.horizon == 0) return update_noise(model_, logs_, predictor_, tape_);
    // The errors are the noise, and the process noise follows it by (5).
    double log_mean = 0;
    for (Index i = 0; i < P; ++i) {
      const auto variances = tape_.variances.col(i).array();
      const auto seen = variances > 0;
      const double sum = seen.select(tape_.errors.col(i).array().square() / variances, 0).sum();
      model_.noise_var[i] =
          std::max(kLeastNoise, model_.noise_var[i] * (sum + 1) / (seen.count() + 1));
      log_mean += std::log(model_.noise_var[i]) / P;
    }
    const Index N = predictor_.sizes().size;
    RowMap(model_.process_cov.data(), N, N) =
        RowMatrix::Identity(N, N) * std::exp(log_mean) / (options_.horizon * options_.horizon);
    predictor_.update_noise();
  }

  double precision(Index k) const { return precisions_[prior_.groups[free_[k]]]; }
  double departure(const Array& parameters, Index k) const {
    return parameters[free_[k]] - prior_.mean.data[free_[k]];
  }

  /// The Hessian (7) for these sums of squares.
  Matrix hessian(const Matrix& squares) const {
    Matrix result = squares.topLeftCorner(q, q);
    for (Index k = 0; k < q; ++k) result(k, k) += precision(k);
    return result;
  }

  /// Its Cholesky factor. Precise logs make its condition pass that of a double, so each diagonal
  /// entry is raised by its own rounding error.
  Matrix factor(const Matrix& squares) const {
    for (double rounding = q * Eigen::NumTraits<double>::epsilon();; rounding *= 10) {
      Matrix result = hessian(squares);
      result.diagonal() += rounding * hessian(total_).diagonal();
      if (dense::cholesky(result)) return result;
    }
  }

  static void solve(const Matrix& factor, Vector& vector) {
    dense::solve(factor, dense::plain, vector);
    dense::solve(factor, dense::transposed, vector);
  }

  /// The objective (6) at other parameters, with the tape's gains and variances.
  double cost(const Array& parameters) {
    predictor_.set_parameters(parameters.data());
    for (Index log = 0; log < Index(starts_.size()); ++log) {
      const Index first = logs_.starts[log];
      State state{predictor_.start(starts_[log], false).mean, {}, {}};
      simd::PredictorRows rows = predictor_.rows(first, logs_.ends[log] - first, tape_, first);
      rows.slopes = nullptr;
      predictor_.filter(state, rows);
    }
    return tape_.errors.cwiseProduct(weights_).squaredNorm() + penalty(parameters);
  }

  double penalty(const Array& parameters) const {
    double total = 0;
    for (Index k = 0; k < q; ++k) total += precision(k) * std::pow(departure(parameters, k), 2);
    return total;
  }

  /// Takes one damped Gauss-Newton step, and returns how much that lowered the objective.
  double step() {
    Array& parameters = model_.parameters;
    const double before = total_(q, q) + penalty(parameters);
    Vector descent = total_.row(q).head(q).transpose();
    for (Index k = 0; k < q; ++k) descent[k] -= precision(k) * departure(parameters, k);
    for (int attempt = 0; attempt < kTries; ++attempt, damping_ *= kDampingFactor) {
      Matrix damped = hessian(total_);
      damped.diagonal().array() += damping_ * (kDiagonalShare * damped.diagonal().array() + 1);
      if (!dense::cholesky(damped)) continue;
      Vector change = descent;
      solve(damped, change);
      Array moved = parameters;
      for (Index k = 0; k < q; ++k) moved[free_[k]] += change[k];
      if (const double after = cost(moved); after < before) {
        parameters = std::move(moved);
        damping_ /= kDampingFactor;
        return before - after;
      }
    }
    predictor_.set_parameters(parameters.data());
    damping_ = std::min(damping_, kFirstDamping);
    return 0;
  }

  /// MacKay's update (8).
  void update_precisions() {
    const Index groups = precisions_.size();
    if (prior_.first_learned >= groups) return;
    Matrix cov = factor(total_);
    dense::invert_from_cholesky(cov);
    Vector determined = Vector::Ones(groups), squares = Vector::Constant(groups, kTypicalSquare);
    for (Index k = 0; k < q; ++k) {
      determined[prior_.groups[free_[k]]] += 1 - precision(k) * cov(k, k);
      squares[prior_.groups[free_[k]]] += std::pow(departure(model_.parameters, k), 2);
    }
    for (Index g = prior_.first_learned; g < groups; ++g) {
      precisions_[g] = std::clamp(determined[g] / squares[g], kLeastPrecision, kMostPrecision);
    }
  }

  Fit result() {
    RowMatrix shifts = RowMatrix::Zero(options_.folds, predictor_.sizes().parameters);
    for (Index fold = 0; fold < options_.folds; ++fold) {
      Vector shift = -squares_[fold].row(q).head(q).transpose();
      solve(factor(total_ - squares_[fold]), shift);
      for (Index k = 0; k < q; ++k) shifts(fold, free_[k]) = shift[k];
    }
    const RowMatrix lower = factor(total_).triangularView<Eigen::Lower>();
    return {model_,          std::move(states_), precisions_, least_variance_ / variance_,
            as_array(lower), as_array(shifts),   true};
  }

  Model& model_;
  const Logs& logs_;
  const Prior& prior_;
  const FitOptions options_;
  const Index T, P;
  /// The places of the parameters that are not fixed, and their number.
  std::vector<Index> free_;
  Index q = 0;
  Predictor predictor_;
  Tape tape_;
  std::vector<double> precisions_;
  std::vector<Vector> starts_;
  Array states_;
  RowMatrix jacobians_, weights_;
  Matrix block_, total_;
  std::vector<Matrix> squares_;
  /// The errors' typical variance times their autocorrelation time, and its floor once it is set.
  double variance_ = 0, least_variance_ = -1;
  double damping_ = kFirstDamping;
};

}  // namespace

Fit fit(Model model, const Logs& logs, const Prior& prior, const FitOptions& options) {
  check(model, logs);
  require_shape("the prior's mean", prior.mean, model.parameters.shape, "to match the parameters");
  const Index p = prior.mean.size(), groups = prior.precisions.size();
  require_positive("precisions", {prior.precisions.data(), {groups}});
  const auto last = std::max_element(prior.groups.begin(), prior.groups.end());
  if (Index(prior.groups.size()) != p || *last < 0 || *last >= groups || prior.first_learned < 0 ||
      options.folds < 1 || logs.outputs.size() == 0) {
    refuse("a fit needs rows, a fold, and a group of the prior for each parameter");
  }
  const double N = model.process_cov.shape[0], P = logs.outputs.shape[1];
  const double slopes = options.horizon == 0 ? N * (N + P + 2 * simd::kPanel) : 0;
  require_memory(
      8 * (logs.outputs.shape[0] * ((N + 3) * (P + 1) + slopes) + (options.folds + 4.0) * p * p),
      "identifying this model", "use fewer rows, outputs or states");
  return Fitter(model, logs, prior, options).run();
}

}  // namespace gaussprop::identification
