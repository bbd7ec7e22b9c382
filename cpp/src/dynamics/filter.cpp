#include "gaussprop/filter.hpp"

#include "dynamics/filter_errors.hpp"
#include "dynamics/square_root_filter.hpp"
#include "pieces/angles.hpp"

namespace gaussprop {

using namespace loops;
using namespace pieces;

namespace {

/// How far, beside the size of its terms, a measurement may be from one that is predicted exactly.
constexpr double kExactTolerance = 1e-6;

/// A measured angle counts as wrapped once it is this many standard deviations from its prediction,
/// and over half a turn.
constexpr double kWrappedDeviations = 4;

/// A sensor reads an angle if a turn moves it by its slope times that turn, to within this share.
/// That admits an eccentric encoder, and not a sensor of a sine.
constexpr double kAngleNonlinearity = 0.25;

/// The rows of a table of `columns`, which may be one-dimensional if that is one.
Index count_rows(const char* name, const ArrayView& table, Index columns, const char* reason) {
  const Shape& shape = table.shape;
  if ((shape.rank() == 2 && shape[1] == columns) || (shape.rank() == 1 && columns == 1)) {
    return shape[0];
  }
  Status::invalid("%s must have shape (T, %td) to match the %s, got %s", name, columns, reason,
                  table.given() ? shape.text().c_str() : "nothing")
      .raise();
}

void require_row(const char* name, const ArrayView& row, Index size, const char* reason) {
  if (row.size() != size || row.shape.rank() > 1) require_shape(name, row, {size}, reason);
}

/// Runs the filter, and calls after() once each step is done.
template <class After>
StateEstimates run(Filter& filter, const StateSpace& model, const ArrayView& measurements,
                   const ArrayView& controls, After after) {
  const Index E = model.transition.outputs(), U = model.transition.inputs() - E;
  const Index M = model.observation.outputs();
  const Index T = count_rows("measurements", measurements, M, "observation's outputs");
  if ((U > 0 || controls.given()) &&
      count_rows("controls", controls, U, "transition's inputs beyond the state") != T) {
    require_shape("controls", controls, {T, U}, "with a row for each measurement");
  }
  require_memory(8.0 * T * 4 * gaussian_size(E), "estimating " + counted(T, "state"),
                 "take a step at a time");
  StateEstimates out{Array(Shape{T, E}), Array(Shape{T, E, E}), 0};
  InterruptCheck check(model.transition.node().work + model.observation.node().work);
  for (Index t = 0; t < T; ++t) {
    check();
    filter.step(measurements.data + t * M, controls.data + t * U).require();
    std::copy_n(filter.mean().data, E, &out.means[t * E]);
    std::copy_n(filter.cov().data, E * E, &out.covs[t * E * E]);
    after();
  }
  out.log_likelihood = filter.log_likelihood();
  return out;
}

}  // namespace

struct Filter::State {
  State(const StateSpace& model, const Mode& mode, Index smoothed_steps)
      : step(step_piece({model.transition, {}, model.differences}, false, "transition"),
             model.transition.outputs(), mode),
        observation(model.observation),
        E(step.E),
        M(observation.outputs()),
        observer(observation.node().evaluator(mode)),
        periods(angle_periods(model.transition).head(E)),
        kalman(E, M),
        covariance(E),
        root(E, E),
        current(gaussian_size(E)),
        next(gaussian_size(E)),
        step_tape(step.tape_size()),
        tape(observer->tape_size),
        turned(gaussian_size(E) + observer->tape_size),
        unexplained(std::max(E * E, M * M)) {
    if (observation.inputs() != E) {
      Status::invalid(
          "observation must take the state, for which the transition has %s, but it is %s",
          counted(E, "output").c_str(), describe(observation).c_str())
          .raise();
    }
    if (errors_persist(step.piece(), model.model_error) ||
        errors_persist(observation, model.model_error)) {
      errors.emplace(step, observation, *observer, mode, model.model_error, smoothed_steps);
    }
  }

  /// Takes whole turns out of the innovation of entry i, if that measures an angle, or a sum or
  /// difference of angles, in any unit.
  Status unwrap(const Packed<double>& seen, Index i, double& innovation) noexcept {
    const double plausible = kWrappedDeviations * std::sqrt(std::abs(seen.cov(i, i)));
    if (std::abs(innovation) <= plausible) return {};
    Index angle = -1;
    double turn = 0;
    bool offset = false;
    for (Index d = 0; d < E; ++d) {
      if (seen.slope(d, i) == 0) continue;
      offset |= periods[d] == 0;
      if (periods[d] == 0) continue;
      const double change = seen.slope(d, i) * periods[d];
      if (angle < 0 || std::abs(change) < std::abs(turn)) angle = d, turn = change;
    }
    // With other states added, such as a bias, it is an angle only if it is in radians or degrees.
    const auto turn_is = [&](double whole) {
      return std::abs(std::abs(turn) / whole - 1) < kExactTolerance;
    };
    if (angle < 0 || (offset && !turn_is(kTurn) && !turn_is(360))) return {};
    // An encoder behind a gear wraps on its own turn, several times in each of the angle's.
    const bool geared = std::abs(turn) > kTurn &&
                        std::abs(std::remainder(turn, kTurn)) < kExactTolerance * kTurn &&
                        std::abs(seen.mean[i] + innovation) <= kTurn + plausible;
    if (geared && std::abs(std::remainder(innovation, kTurn)) <= plausible) {
      innovation = std::remainder(innovation, kTurn);
    }
    if (2 * std::abs(innovation) <= std::abs(turn)) return {};
    turned.head(next.size()) = next;
    turned[angle] += periods[angle];
    double* moments = &turned[next.size()];
    RETURN_IF_ERROR(observer->forward(turned.data(), moments));
    const double exact_turn = moments[i] - seen.mean[i];
    if (std::abs(exact_turn - turn) < kAngleNonlinearity * std::abs(turn)) {
      innovation = std::remainder(innovation, exact_turn);
    }
    return {};
  }

  /// Conditions the prediction in `next` on the measurement, and adds its log density to `total`.
  Status update(const double* measurement, double& total) noexcept {
    const ConstValues y(measurement, M);
    if (y.array().isNaN().all()) return {};
    if (y.array().isInf().any()) {
      return Status::invalid(
          "measurements must be finite, or NaN where missing, but one is infinite");
    }
    RETURN_IF_ERROR(observer->forward(next.data(), tape.data()));
    const Packed seen(tape.data(), M, E);
    if (!seen.cov.allFinite()) return Status::invalid("the observation's moments overflow");
    observer->unexplained(next.data(), tape.data(), {unexplained.data(), M, M});
    if (errors) RETURN_IF_ERROR(errors->observe(next.data(), tape.data(), unexplained.data()));
    kalman.observe(errors ? errors->observation_slope() : seen.slope.data(), unexplained.data());
    for (Index i = 0; i < M; ++i) {
      if (std::isnan(y[i])) continue;
      double innovation = y[i] - seen.mean[i];
      RETURN_IF_ERROR(unwrap(seen, i, innovation));
      const double conflict = kalman.measure(i, innovation, total);
      const double size = std::abs(y[i]) + std::sqrt(std::abs(seen.cov(i, i))) +
                          seen.slope.col(i).cwiseAbs().dot(next.head(E).cwiseAbs());
      if (std::abs(conflict) > kExactTolerance * size) {
        return Status::invalid(
            "entry %td of the measurement is %g away from a prediction that has no variance: give "
            "the observation some noise",
            i, conflict);
      }
    }
    return {};
  }

  Step step;
  Piece observation;
  Index E, M, steps = 0;
  EvaluatorPointer observer;
  /// A whole turn of each entry of the state that is an angle, and otherwise zero.
  Vector periods;
  SquareRootFilter kalman;
  std::optional<FilterErrors> errors;
  Covariance covariance;
  RowMatrix root;
  Vector current, next, step_tape, tape, turned, unexplained;
  double log_likelihood = 0;
};

Filter::Filter(const StateSpace& model, const ArrayView& mean, const ArrayView& cov, int threads)
    : Filter(model, mean, cov, threads, 0) {}

Filter::Filter(const StateSpace& model, const ArrayView& mean, const ArrayView& cov, int threads,
               Index smoothed_steps)
    : state_(std::make_unique<State>(model, Mode{true, false, false, threads}, smoothed_steps)) {
  require_state(mean, cov, state_->E);
  reset(mean.data, cov.data).require();
}
Filter::Filter(Filter&&) noexcept = default;
Filter& Filter::operator=(Filter&&) noexcept = default;
Filter::~Filter() = default;

Status Filter::reset(const double* mean, const double* cov) noexcept {
  State& s = *state_;
  RETURN_IF_ERROR(s.step.start(mean, cov, &s.current[0], &s.current[s.E]));
  const small::ConstMat root = s.covariance.factor(&s.current[s.E]);
  s.root.setZero();
  s.root.leftCols(root.cols()) = root;
  if (s.errors) s.errors->clear();
  s.steps = 0;
  s.log_likelihood = 0;
  return {};
}

Status Filter::step(const double* measurement, const double* control) noexcept {
  State& s = *state_;
  double* tape = s.step_tape.data();
  RETURN_IF_ERROR(s.step.forward(s.steps, &s.current[0], &s.current[s.E], control, tape));
  double* moments = s.step.result(tape);
  s.step.evaluator().unexplained(tape, moments, {s.unexplained.data(), s.E, s.E});
  if (s.errors) {
    RETURN_IF_ERROR(
        at_step(s.steps, s.errors->predict(s.current.data(), tape, moments, s.unexplained.data())));
  }
  RETURN_IF_ERROR(s.step.finish(s.steps, tape, &s.next[0], &s.next[s.E]));
  const double* slope = s.errors ? s.errors->transition_slope() : moments + gaussian_size(s.E);
  s.kalman.predict(s.root, slope, s.unexplained.data());
  double total = s.log_likelihood;
  if (measurement) {
    RETURN_IF_ERROR(at_step(s.steps, s.update(measurement, total)));
  }
  if (s.errors) s.kalman.find_gain(s.errors->gain);
  s.kalman.finish();
  Packed next(s.next.data(), s.E);
  next.mean += s.kalman.state_shift();
  next.cov = s.kalman.root().lazyProduct(s.kalman.root().transpose());
  symmetrise(next.cov);
  if (!std::isfinite(total) || !s.next.allFinite()) {
    return at_step(s.steps, Status::invalid("the estimate diverged: its moments overflow"));
  }
  if (s.errors) s.errors->advance(next.cov.data());
  s.root = s.kalman.root();
  s.current = s.next;
  s.log_likelihood = total;
  ++s.steps;
  return {};
}

void Filter::step(const ArrayView& measurement, const ArrayView& control) {
  if (measurement.given()) {
    require_row("measurement", measurement, state_->M, "to match the observation's outputs");
  }
  require_row("control", control, state_->step.U,
              "to match the transition's inputs beyond the state");
  step(measurement.data, control.data).require();
}

ArrayView Filter::mean() const noexcept { return {state_->current.data(), {state_->E}}; }

ArrayView Filter::cov() const noexcept {
  return {state_->current.data() + state_->E, {state_->E, state_->E}};
}

double Filter::log_likelihood() const noexcept { return state_->log_likelihood; }

StateEstimates filter_states(const StateSpace& model, const ArrayView& mean, const ArrayView& cov,
                             const ArrayView& measurements, const ArrayView& controls) {
  Filter filter(model, mean, cov, max_threads());
  return run(filter, model, measurements, controls, [] {});
}

StateEstimates smooth_states(const StateSpace& model, const ArrayView& mean, const ArrayView& cov,
                             const ArrayView& measurements, const ArrayView& controls) {
  Filter filter(model, mean, cov, max_threads(),
                measurements.shape.rank() > 0 ? measurements.shape[0] : 0);
  const SquareRootFilter& kalman = filter.state_->kalman;
  if (std::optional<FilterErrors>& errors = filter.state_->errors) {
    StateEstimates out =
        run(filter, model, measurements, controls, [&] { errors->record(kalman.state_shift()); });
    errors->smooth(out);
    return out;
  }
  const Index E = filter.state_->E, size = gaussian_size(E) + 2 * E * E;

  // For each step: the old u given the new one, as a mean, covariance and gain; then the new F.
  std::vector<double> records;
  StateEstimates out = run(filter, model, measurements, controls, [&] {
    records.resize(records.size() + size);
    Packed record(&records[records.size() - size], E, 2 * E);
    record.mean = kalman.past_shift();
    record.cov = kalman.past_noise().lazyProduct(kalman.past_noise().transpose());
    record.slope << kalman.past_gain(), kalman.root();
  });

  // The Rauch-Tung-Striebel recursion on u, whose gains never exceed one.
  Vector u_mean = Vector::Zero(E);
  Matrix u_cov = Matrix::Identity(E, E);
  Covariance covariance(E);
  InterruptCheck check(kCallWork + 8.0 * E * E * E);
  for (Index t = out.means.shape[0] - 1; t > 0; --t) {
    check();
    const Packed record(&records[t * size], E, 2 * E), before(&records[(t - 1) * size], E, 2 * E);
    const auto gain = record.slope.topRows(E), root = before.slope.bottomRows(E);
    u_mean = record.mean + gain * u_mean;
    u_cov = record.cov + gain * u_cov * gain.transpose();
    Values(&out.means[(t - 1) * E], E) += root * u_mean;
    Rows smoothed(&out.covs[(t - 1) * E * E], E, E);
    smoothed = root * u_cov * root.transpose();
    symmetrise(smoothed);
    covariance.keep_semidefinite(smoothed.data());
  }
  return out;
}

}  // namespace gaussprop
