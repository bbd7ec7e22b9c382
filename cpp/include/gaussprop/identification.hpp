#pragma once

#include <vector>

#include "gaussprop/array.hpp"

// The numerical work of identifying a machine whose state is hidden: fitting one model to logs, and
// forecasting with it. Numbers in brackets are equations of docs/identification-mathematics.md.
// Each call throws std::invalid_argument if its arrays do not fit together, and can be interrupted.
namespace gaussprop::identification {

/// The state-space model (1) to (3), of n states, U controls and P outputs, in scaled units.
///
/// The filter's state has N entries: the n, and then a disturbance for each output if there are
/// any.
struct Model {
  /// The leading states that are outputs themselves, and add up what the transition gives them.
  /// The first `angles` of them are measured only to within whole turns.
  Index integrators = 0, angles = 0;
  /// (p,): for the transition and then for the observation, the rows of [M W] and then those of V.
  Array parameters;
  /// (m, r): the inducing inputs of each Gaussian process. A linear map has (0, 0).
  Array transition_centres, observation_centres;
  Array process_cov;  ///< (N, N).
  Array noise_var;    ///< (P,).
  /// The time constant of the disturbances, in steps.
  double disturbance_time = 1;
  /// (k, n) and (n, n): a log starts near one of these states, with this covariance.
  Array typical_states, initial_cov;
};

/// Added to the diagonal of the inducing inputs' kernel matrix, whose diagonal is one.
constexpr double kInducingVariance = 1e-6;

/// Logs laid end to end, with T rows in all.
struct Logs {
  ArrayView outputs;   ///< (T, P), with NaN where missing.
  ArrayView controls;  ///< (T, U).
  /// Each log's first row, and the row after its last. Rows between two logs are not used.
  std::vector<Index> starts, ends;
};

/// Independent Gaussian priors on the parameters, in groups that share a precision.
struct Prior {
  ArrayView mean;  ///< (p,).
  /// Each parameter's group, or -1 if it is held fixed.
  std::vector<Index> groups;
  std::vector<double> precisions;
  /// The groups from this one on have their precisions set by the evidence (8).
  Index first_learned = 0;
};

struct FitOptions {
  Index iterations = 0;
  /// The steps over which errors build up before the filter corrects them (5), which may be
  /// infinite. Zero learns the noise by maximum likelihood instead.
  double horizon = 0;
  /// In (6), the errors' variance counts as at least this multiple of what it is at the start, so
  /// that the prior keeps its hold on a model that could fit the logs too well.
  double least_variance = 0;
  /// The number of contiguous blocks of rows that are held out in turn.
  Index folds = 1;
};

struct Fit {
  Model model;
  Array states;  ///< (T, n), as filtered.
  std::vector<double> precisions;
  /// The `least_variance` with which another fit would go on from here.
  double least_variance = 0;
  /// The Cholesky factor of the posterior precision (7) of the parameters that are not fixed.
  Array posterior_factor;
  /// (folds, p): how the parameters would move without each block of rows (9).
  Array held_out_shifts;
  /// False if the model's predictions were not finite, which leaves the rest meaningless.
  bool finite = false;
};

/// Minimises the prediction error (6) by the Levenberg-Marquardt method, on one thread.
Fit fit(Model model, const Logs& logs, const Prior& prior, const FitOptions& options);

/// The model with its noise and disturbances moved towards their maximum likelihood (10).
Model fit_noise(Model model, const Logs& logs, Index iterations);

/// Where forecasts start, in order, and the steps of each. Each sees the rows of its log before
/// its origin, and no outputs after that. It must start and end within the log.
struct Windows {
  std::vector<Index> logs, origins, lengths;
};

/// The forecasts laid end to end, with R rows in all. One that diverges is not finite.
struct Forecasts {
  Array means, covs;  ///< (R, P) and (R, P, P), as in (11).
  /// (R, P), given `held_out_shifts`: how each mean would move without its block of rows.
  Array held_out_changes;
  /// (windows, N) and (windows, N, N): the state at each origin, once that row's output is seen.
  Array state_means, state_covs;
};

/// Runs across threads, a log to each.
///
/// `deviations` (k, p) is a square root of the parameters' covariance, and `held_out_shifts` are
/// those of a fit to these logs. Either may be left out.
Forecasts forecast(const Model& model, const Logs& logs, const Windows& windows,
                   const ArrayView& deviations, const ArrayView& held_out_shifts);

}  // namespace gaussprop::identification
