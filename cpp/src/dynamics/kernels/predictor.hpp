#pragma once

#include "simd/dispatch.hpp"

// The extended Kalman filter of an identified model, with its derivatives by the parameters.
// Matrices are held by rows, each padded with zeros to `padded` of its length. Numbers in brackets
// are equations of docs/identification-mathematics.md.
namespace gaussprop::simd {

/// The map (2) from F features: a linear part plus a Gaussian process of r projections on m points.
struct FeatureMap {
  Index rows, projections, points, first_parameter;
  const double* weights;     ///< (F + m, rows): by feature, and then by unwhitened kernel value.
  const double* projection;  ///< (F, r).
  const double* centres;     ///< (r, m).
  const double* whitening;   ///< (m, m): from kernel values to the basis functions.
};

struct PredictorModel {
  /// `size` is N, which counts the disturbances too.
  Index integrators, angles, states, size, controls, outputs, features, parameters;
  FeatureMap transition, observation;
  double disturbance_pole;
  /// A factor on the covariance at each step. Below one, the filter soon stops correcting.
  double forgetting;
  const double* process_cov;  ///< (N, N).
  const double* noise_var;    ///< (P,).
};

/// What is known of the state before a row's output is seen.
struct PredictorState {
  double* mean;         ///< (N,).
  double* cov;          ///< (N, N), or null to read the gains from the rows.
  double* sensitivity;  ///< (N, p), the derivative of the mean, or null.
};

/// Consecutive rows, and room for what is found at each. Whatever is null is left out. Only
/// `slopes` and `jacobians` are padded.
struct PredictorRows {
  Index count = 0;
  const double *outputs = nullptr, *controls = nullptr;
  /// (count, P): each innovation and its variance. Both are zero where the output is missing.
  double *errors = nullptr, *variances = nullptr;
  double* gains = nullptr;      ///< (count, P, N).
  double* slopes = nullptr;     ///< For each row, C' (N, P) and then A' (N, N).
  double* jacobians = nullptr;  ///< (count, P, p), of the predictions. It needs a sensitivity.
  double *means = nullptr, *covs = nullptr;  ///< (count, P) and (count, P, P), of the predictions.
  double* states = nullptr;                  ///< (count, n), once the row's output is seen.
  /// If false, the state is left as it is once the last row's output is seen.
  bool last_step = true;
};

/// The disturbance smoother's variables in (10). They start at zero.
struct SmootherState {
  double *score, *information;                    ///< r (N,) and its variance (N, N).
  double *process_squares, *process_information;  ///< The sums of r r' and of its variance.
  double *noise_squares, *noise_information;      ///< (P,): the same for the measurement noise.
};

struct Predictor {
  /// The doubles that the other two need in `scratch`.
  Index (*scratch_size)(const PredictorModel&);
  /// Moves the state on through the rows, by (4).
  void (*filter)(const PredictorModel&, PredictorState, const PredictorRows&, double* scratch);
  /// Goes back through rows whose errors, variances, gains and slopes the filter has filled.
  void (*smooth)(const PredictorModel&, SmootherState, const PredictorRows&, double* scratch);
};

}  // namespace gaussprop::simd
