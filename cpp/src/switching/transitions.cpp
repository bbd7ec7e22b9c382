#include "switching/transitions.hpp"

#include <algorithm>
#include <cmath>

#include "base/checks.hpp"
#include "platform/interrupt.hpp"
#include "platform/parallel.hpp"

namespace gaussprop::switching {

double log_or_forbid(double p) { return p > 0 ? std::log(p) : simd::kForbidden; }

Transitions::Transitions(const Parameters& parameters)
    : states_(parameters.states),
      log_initial_(1, states_, 1, simd::kForbidden),
      logits_(1, states_, states_, simd::kForbidden),
      weights_(Matrix::Zero(table_size(), parameters.stimuli)) {
  const Index K = states_;
  const auto initial = columns(parameters.initial.data(), 1, K);
  log_initial_[0] = (initial / initial.sum()).unaryExpr(&log_or_forbid);
  if (const Array& typical = parameters.typical_stimuli; !typical.values.empty()) {
    typical_ = columns(typical.data(), typical.shape[0], parameters.stimuli);
  }
  const auto logits = columns(parameters.transition_logits.data(), K, K);
  logits_[0] = (logits.rowwise() - logits.colwise().maxCoeff()).cwiseMax(simd::kForbidden);
  for (Index s = 0; s < parameters.stimuli; ++s) {
    Stack::map(weights_.col(s).data(), K, K) =
        columns(parameters.stimulus_weights.data() + s * K * K, K, K);
  }
}

void Transitions::tabulate(const dense::ConstRef& stimulus, double* tables) const {
  if (typical_.size() == 0 || !stimulus.hasNaN()) return tabulate_known(stimulus, tables);
  for (Index t = 0; t < stimulus.cols(); ++t) {
    double* table = tables + t * table_size();
    stimulus.col(t).hasNaN() ? tabulate_unknown(stimulus.col(t), table)
                             : tabulate_known(stimulus.col(t), table);
  }
}

void Transitions::tabulate_unknown(const Vector& stimulus, double* table) const {
  check_interrupt();
  const auto given = stimulus.replicate(1, typical_.cols());
  Matrix tables(table_size(), typical_.cols());
  tabulate_known(given.array().isNaN().select(typical_, given), tables.data());
  // Smaller terms are lost in the mean, and their exponentials would be slow.
  constexpr double kLeastExponent = -100;
  const Vector top = tables.rowwise().maxCoeff();
  Eigen::Map<Vector>(table, table_size()) =
      top.array() +
      (tables.colwise() - top).array().max(kLeastExponent).exp().rowwise().mean().log();
}

void Transitions::tabulate_known(const dense::ConstRef& stimulus, double* tables) const {
  const Index count = stimulus.cols(), size = table_size();
  for (Index t = 0; t < count; ++t) std::copy_n(logits_.data(), size, tables + t * size);
  dense::add_product(1, weights_, plain, stimulus, plain, Matrix::Map(tables, size, count));
  if (!simd::kernels<simd::Markov>().log_softmax(tables, count * states_, states_)) {
    refuse("stimulus is too large: its product with stimulus_weights overflows");
  }
}

TransitionTables::TransitionTables(const Transitions& transitions, const ArrayView& stimulus,
                                   Index frames)
    : transitions_(transitions), stimulus_(columns(stimulus.data, frames, transitions.stimuli())) {
  for (Index t = 1; t < frames; ++t) {
    const auto now = stimulus_.col(t).array(), before = stimulus_.col(t - 1).array();
    if (t == 1 || !(now == before || (now.isNaN() && before.isNaN())).all()) changes_.push_back(t);
  }
}

simd::Chain TransitionTables::fill(double* memory, int threads) {
  constexpr Index kBatch = 48;  // Enough for a matrix product, and few enough to stay in cache.
  const Index count = static_cast<Index>(changes_.size()), size = transitions_.table_size();
  parallel_for((count + kBatch - 1) / kBatch, threads, [&](Index batch, int) {
    const Index first = batch * kBatch;
    Matrix stimulus(stimulus_.rows(), std::min(kBatch, count - first));
    for (Index i = 0; i < stimulus.cols(); ++i)
      stimulus.col(i) = stimulus_.col(changes_[first + i]);
    transitions_.tabulate(stimulus, memory + first * size);
  });
  tables_.assign(stimulus_.cols(), nullptr);
  for (Index t = 1, started = 0; t < stimulus_.cols(); ++t) {
    started += started < count && changes_[started] == t;
    tables_[t] = memory + (started - 1) * size;
  }
  return {stimulus_.cols(), transitions_.states(), transitions_.log_initial(), tables_.data()};
}

}  // namespace gaussprop::switching
