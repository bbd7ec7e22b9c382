#include "switching/transitions.hpp"

#include <algorithm>
#include <cmath>

#include "base/parallel.hpp"
#include "gaussprop/status.hpp"

namespace gaussprop::switching {

Transitions::Transitions(const Parameters& parameters)
    : states_(parameters.states),
      log_initial_(1, states_, 1, simd::kForbidden),
      logits_(1, states_, states_, simd::kForbidden),
      weights_(Matrix::Zero(table_size(), parameters.stimuli)) {
  const Index K = states_;
  const auto initial = columns(parameters.initial.data(), 1, K);
  log_initial_[0] = (initial / initial.sum()).unaryExpr([](double p) {
    return p > 0 ? std::log(p) : simd::kForbidden;
  });
  const auto logits = columns(parameters.transition_logits.data(), K, K);
  logits_[0] = (logits.rowwise() - logits.colwise().maxCoeff()).cwiseMax(simd::kForbidden);
  for (Index s = 0; s < parameters.stimuli; ++s) {
    Stack::map(weights_.col(s).data(), K, K) =
        columns(parameters.stimulus_weights.data() + s * K * K, K, K);
  }
}

void Transitions::tabulate(const dense::ConstRef& stimulus, double* tables) const {
  const Index count = stimulus.cols(), size = table_size();
  for (Index t = 0; t < count; ++t) std::copy_n(logits_.data(), size, tables + t * size);
  if (stimuli() > 0) {
    dense::add_product(1, weights_, dense::plain, stimulus, dense::plain,
                       Eigen::Map<Matrix>(tables, size, count));
  }
  if (!simd::kernels<simd::Switching>().log_softmax(tables, count * states_, states_)) {
    Status::invalid("stimulus is too large: its product with stimulus_weights overflows").raise();
  }
}

TransitionTables::TransitionTables(const Transitions& transitions, const ArrayView& stimulus,
                                   Index frames)
    : transitions_(transitions), stimulus_(columns(stimulus.data, frames, transitions.stimuli())) {
  for (Index t = 1; t < frames; ++t) {
    if (t == 1 || stimulus_.col(t) != stimulus_.col(t - 1)) changes_.push_back(t);
  }
}

simd::Chain TransitionTables::fill(double* memory, int threads) {
  constexpr Index kBatch = 48;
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
