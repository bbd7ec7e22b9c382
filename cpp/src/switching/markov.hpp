#pragma once

#include <vector>

#include "switching/random.hpp"
#include "switching/response.hpp"
#include "switching/transitions.hpp"

namespace gaussprop::switching {

using Path = std::vector<Index>;

/// The log probability of a path.
double log_probability(const simd::Chain& chain, const Path& path);

/// The Markov chain that has a posterior's pair probabilities.
class MarkovApproximation {
 public:
  explicit MarkovApproximation(const Posterior& posterior);

  const simd::Chain& chain() const { return chain_; }
  Path best_path() const;
  Path draw(Random& random) const;

 private:
  Stack log_initial_, log_transitions_;
  std::vector<const double*> tables_;
  simd::Chain chain_;
};

/// The exact posterior for a response of one lag, which makes the model a hidden Markov one. Its
/// bound is log p(y). `run` has been checked. `log_initial` replaces the model's unless it is null.
Posterior forward_backward(const Parameters& parameters, const Transitions& transitions,
                           const Run& run, const double* log_initial = nullptr);

}  // namespace gaussprop::switching
