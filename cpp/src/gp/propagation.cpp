#include "gp/propagation.hpp"

#include <algorithm>
#include <cmath>

#include "platform/denormals.hpp"
#include "platform/interrupt.hpp"
#include "platform/parallel.hpp"

namespace gaussprop::gp {

using small::ConstVec;
using small::Mat;
using small::Vec;

namespace {

/// Below this many multiply-adds, waking a thread costs more than it saves.
constexpr double kThreadWork = 4e5;

/// The multiply-adds of one thread between two checks for an interrupt.
constexpr double kRoundWork = 4e8;

/// Parts per pair: several only where there are too few pairs to share among threads. The count
/// depends on the model alone, as the order of the sums must.
Index parts_per_pair(const Model& model) {
  const Index row_ranges = std::min(model.room() / 192, 64 / (model.E * (model.E + 1)));
  return row_ranges > 1 ? row_ranges + 1 : 1;
}

}  // namespace

double propagation_work(const Model& model) noexcept {
  const double n = static_cast<double>(model.count), D = static_cast<double>(model.D);
  return 0.5 * model.E * (model.E + 1) * (n * n * (D + 10) + 2 * n * D * D + 8 * D * D * D);
}

Propagation::Propagation(const Model& model, int threads, bool derivatives)
    : model_(model),
      threads_(threads),
      parts_(parts_per_pair(model)),
      record_size_(simd::padded(derivatives ? 1 + model.D + model.D * model.D : 1)),
      expectations_(model.E),
      ready_(model.E + 1),
      pairs_(propagation_work(model) < kThreadWork ? 1 : std::max(threads, 1)),
      spreads_(pairs_.size()) {
  const Index D = model.D, E = model.E;
  memory_ = Arena::allocate([&](Arena& arena) {
    input_ = GaussianInput(D, arena);
    for (Index e = 0; e < E; ++e) expectations_[e] = Expectation(model, e, derivatives, arena);
    for (Pair& pair : pairs_) pair = Pair(model, derivatives, arena);
    for (Spreads& spreads : spreads_) spreads = Spreads(model, arena);
    series_ = Series(model, static_cast<int>(pairs_.size()), derivatives, arena);
    records_ = arena.take(E * (E + 1) / 2 * parts_ * record_size_);
    work_ = arena.take(std::max({3 * E * E + 2 * E, (1 + D) * (1 + D), E * (1 + D)}));
  });
}

int Propagation::threads_for(double work) const noexcept {
  const int room = static_cast<int>(pairs_.size());
  if (room == 1 || work < kThreadWork) return 1;
  return std::min(room, max_threads());
}

/// A parallel_for over tasks of `work` multiply-adds in all. A long one goes in rounds, as a task
/// may wait for an earlier one, and so none may be skipped while later ones run.
template <class Run>
void Propagation::share_out(Index tasks, double work, const Run& run) const {
  const int threads = threads_for(work);
  const Index round = interruptible_ && work > threads * kRoundWork
                          ? threads * static_cast<Index>(1 + tasks * kRoundWork / work)
                          : tasks;
  for (Index first = 0; first < tasks; first += round) {
    if (first > 0) check_interrupt();
    parallel_for(std::min(round, tasks - first), threads,
                 [&](Index task, int thread) { run(first + task, thread); });
  }
}

void Propagation::expect(Index output, int thread) noexcept {
  const Spread spread = spreads_[thread].of_output(output);
  expectations_[output].compute(input_, spread, options_.cross);
  if (derivatives_) expectations_[output].prepare_derivatives(input_, spread, options_.cross);
  if (series_degree_ > 0) series_.expand(spread, expectations_[output], thread);
  ready_[output].raise();
}

PairOf Propagation::pair_of(Index i, Index j, int thread) noexcept {
  return {expectations_[i], expectations_[j], spreads_[thread].of_pair(i, j)};
}

void Propagation::sum_part(Index i, Index j, Index which, int thread) noexcept {
  const PairOf pair = pair_of(i, j, thread);
  const auto edge = [&](Index range) {
    const double share = static_cast<double>(range) / static_cast<double>(parts_ - 1);
    const bool triangle = i == j && pair.i.output().factor.data();
    return simd::padded(static_cast<Index>((triangle ? std::sqrt(share) : share) * model_.count));
  };
  PairPart part{0, parts_ == 1 ? model_.count : 0, true, options_.shortcuts};
  if (which > 0) part = {edge(which - 1), edge(which), false, options_.shortcuts};
  double* result = record(i, j, which);
  *result = derivatives_
                ? pairs_[thread].differentiate(pair, part, {result + 1, result + 1 + model_.D})
                : pairs_[thread].covariance(pair, part);
}

void Propagation::sum_series() noexcept {
  const Index E = model_.E;
  for (Index i = 0; i < E; ++i) ready_[i].wait();
  series_.finish();
  ready_[E].raise();
  for (Index i = 0; i < E; ++i) {
    for (Index j = 0; j < i; ++j) *record(i, j) = series_.covariance(i, j);
  }
}

/// Fills the records. The tasks of the pairs (i, i) come first, and prepare each output for the
/// rest. A thread then tends to meet the caches that it read last time.
void Propagation::sum_pairs() {
  const Index D = model_.D, E = model_.E, pairs = E * (E + 1) / 2;
  const Index looped = series_degree_ > 0 ? E : pairs, loops = looped * parts_;
  // The series' values take one task, and its derivatives one for each pair.
  const Index expanded = series_degree_ == 0 ? 0 : derivatives_ ? 1 + pairs - E : 1;
  const auto run = [&](Index task, int thread) {
    const FlushDenormals flush;
    if (task == loops) return sum_series();
    if (task > loops) {
      const auto [i, j] = numbered_pair(E + task - loops - 1, E);
      ready_[E].wait();
      return series_.differentiate(i, j, thread, {record(i, j) + 1, record(i, j) + 1 + D});
    }
    spreads_[thread].start(input_, derivatives_, calls_);
    const auto [i, j] = numbered_pair(task % looped, E);
    if (i == j && outputs_summed_) return;
    if (task < E) expect(i, thread);
    ready_[i].wait();
    ready_[j].wait();
    sum_part(i, j, task / looped, thread);
  };
  const FlushDenormals for_all;
  share_out(loops + expanded, propagation_work(model_), run);

  const Index used = derivatives_ ? 1 + D + D * D : 1;
  for (Index pair = 0; parts_ > 1 && pair < looped; ++pair) {
    const auto [i, j] = numbered_pair(pair, E);
    for (Index k = 1; k < parts_; ++k) Vec(record(i, j), used) += Vec(record(i, j, k), used);
  }
}

Status Propagation::start(const double* mean, const double* cov, MomentOptions options,
                          bool derivatives, bool interruptible) noexcept {
  if (Status status =
          input_.set(mean, cov, model_.shortest.data(), model_.magnitude.data(), options.tolerance);
      !status.ok()) {
    return status;
  }
  options_ = options;
  derivatives_ = derivatives;
  interruptible_ = interruptible;
  outputs_summed_ = false;
  series_degree_ = options.shortcuts ? series_.choose(input_, derivatives) : 0;
  spreads_[0].start(input_, derivatives, ++calls_);
  for (Signal& signal : ready_) signal.clear();
  return {};
}

void Propagation::sum_output(Index output) noexcept {
  const FlushDenormals flush;
  expect(output, 0);
  for (Index which = 0; which < parts_; ++which) sum_part(output, output, which, 0);
  outputs_summed_ = true;
}

void Propagation::finish(MomentsView out) {
  const Index D = model_.D, E = model_.E;
  sum_pairs();
  Mat s(out.cov, E, E);
  for (Index i = 0; i < E; ++i) {
    for (Index j = 0; j <= i; ++j) s(i, j) = s(j, i) = *record(i, j);
  }
  keep_semidefinite(s);

  const GpParameters& parameters = model_.parameters;
  for (Index i = 0; i < E; ++i) {
    const double signal = parameters.signal_std[i];
    out.mean[i] = parameters.prior_mean[i] + signal * expectations_[i].mean();
    for (Index d = 0; d < D; ++d) out.cross[d * E + i] = signal * expectations_[i].cross()[d];
    for (Index j = 0; j < E; ++j) s(j, i) *= signal * parameters.signal_std[j];
    if (options_.noise) s(i, i) += parameters.noise_std[i] * parameters.noise_std[i];
  }
}

/// The joint covariance of input and output is positive semi-definite exactly when what is left
/// of S, after the part that is linear in the input, is. Only rounding can break that, but a long
/// rollout would then stop at an invalid covariance.
void Propagation::keep_semidefinite(Mat cov) noexcept {
  const Index E = model_.E;
  Mat linear(work_, E, E), rest(work_ + E * E, E, E), factor(work_ + 2 * E * E, E, E);
  Vec unit(work_ + 3 * E * E, E);
  for (Index i = 0; i < E; ++i) {
    for (Index j = 0; j <= i; ++j) {
      linear(i, j) = linear(j, i) =
          expectations_[i].whitened_cross().dot(expectations_[j].whitened_cross());
    }
    unit[i] = std::sqrt(std::max({std::abs(cov(i, i)), linear(i, i), 1e-300}));
  }
  rest = cov - linear;
  const Index rank = small::factor_semidefinite(rest, unit.data(), factor, unit.data() + E);
  if (rank == E) return;
  cov = linear + factor.leftCols(rank).lazyProduct(factor.leftCols(rank).transpose());
}

void Propagation::finish_jacobians(MomentsView out, JacobiansView jacobians) {
  finish(out);
  const Index D = model_.D, E = model_.E;
  const Array& signal = model_.parameters.signal_std;
  const auto entry = [D](GradientView all, Index at) {
    return GradientView{all.mean + at * D, all.cov + at * D * D};
  };
  share_out(E, 1.0 * E * model_.count * D * D * D, [&](Index e, int) {
    const FlushDenormals flush;
    Vec weights(work_ + e * (1 + D), 1 + D);
    for (Index k = 0; k <= D; ++k) {
      weights = signal[e] * Vector::Unit(1 + D, k);
      expectations_[e].differentiate(weights.data(), k == 0
                                                         ? entry(jacobians.mean, e)
                                                         : entry(jacobians.cross, (k - 1) * E + e));
    }
  });

  // cov(f_i, f_j) = E[f_i f_j] - M_i M_j.
  const auto centre = [&](double* result, const double* mean_change, Index size, Index offset) {
    for (Index i = 0; i < E; ++i) {
      for (Index j = 0; j <= i; ++j) {
        Vec(result + (j * E + i) * size, size) = Vec(result + (i * E + j) * size, size) =
            signal[i] * signal[j] * ConstVec(record(i, j) + offset, size) -
            signal[j] * expectations_[j].mean() * ConstVec(mean_change + i * size, size) -
            signal[i] * expectations_[i].mean() * ConstVec(mean_change + j * size, size);
      }
    }
  };
  centre(jacobians.cov.mean, jacobians.mean.mean, D, 1);
  centre(jacobians.cov.cov, jacobians.mean.cov, D * D, 1 + D);
}

void Propagation::pull_back(Cotangents cotangents, GradientView gradient,
                            Adjoint* adjoint) noexcept {
  const Index D = model_.D, E = model_.E;
  const Array& signal = model_.parameters.signal_std;
  Vec by_mean(gradient.mean, D), by_cov(gradient.cov, D * D), weights(work_ + D + D * D, 1 + D);
  const auto add = [&](double weight, const double* term) {
    by_mean += weight * ConstVec(term, D);
    by_cov += weight * ConstVec(term + D, D * D);
  };
  const FlushDenormals flush;
  by_mean.setZero();
  by_cov.setZero();
  for (Index i = 0; i < E; ++i) {
    weights[0] = signal[i] * cotangents.mean[i];
    for (Index j = 0; j < E; ++j) {
      const double both =
          signal[i] * signal[j] * (cotangents.cov[i * E + j] + cotangents.cov[j * E + i]);
      weights[0] -= both * expectations_[j].mean();
      if (j <= i) add(j == i ? both / 2 : both, record(i, j) + 1);
      if (adjoint && both != 0) {
        pairs_[0].add_adjoint(pair_of(i, j, 0), both, *adjoint);
      }
    }
    for (Index d = 0; d < D; ++d) weights[1 + d] = signal[i] * cotangents.cross[d * E + i];
    if (weights.isZero(0)) continue;
    expectations_[i].differentiate(weights.data(), {work_, work_ + D}, adjoint);
    add(1, work_);
  }
}

Status Propagation::propagate(const double* mean, const double* cov, MomentOptions options,
                              MomentsView out) noexcept {
  const Status status = start(mean, cov, options, false);
  if (status.ok()) finish(out);
  return status;
}

Status Propagation::jacobians(const double* mean, const double* cov, MomentOptions options,
                              MomentsView out, JacobiansView jacobians) noexcept {
  const Status status = start(mean, cov, options, true);
  if (status.ok()) finish_jacobians(out, jacobians);
  return status;
}

Status Propagation::vjp(const double* mean, const double* cov, MomentOptions options,
                        Cotangents cotangents, MomentsView out, GradientView gradient,
                        Adjoint* adjoint) noexcept {
  const Status status = start(mean, cov, options, true);
  if (!status.ok()) return status;
  finish(out);
  pull_back(cotangents, gradient, adjoint);
  return status;
}

}  // namespace gaussprop::gp
