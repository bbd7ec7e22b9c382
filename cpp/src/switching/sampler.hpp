#pragma once

#include <memory>
#include <vector>

#include "switching/chains.hpp"

namespace gaussprop::switching {

/// The posterior of one run, as averages over Markov chains.
class Sampler {
 public:
  static constexpr Index kChains = 16;

  /// `paths` is as for Chains. `run` outlives this.
  Sampler(const CollapsedRun& run, std::uint64_t seed, const Paths& paths, int threads);

  /// Sweeps until the chains agree to `tol`, or `max_iter` times.
  void converge(Index max_iter, double tol);
  /// Sweeps until `total` sweeps are done. The averages are over this call and the one before,
  /// leaving out the first call unless it is the only one.
  void advance(Index total);

  /// (K, T).
  Matrix state_probs() const;
  Posterior posterior() const;
  /// Each chain's present labels.
  Paths paths() const;

 private:
  /// Sums over one group of chains during one `advance`.
  struct Sums {
    Buffer probs, pairs;
    /// Of E[z | w, y] less the centre, in the model's units.
    Matrix activity, squares;
    Index sweeps = 0, refreshes = 0;
  };
  struct Group {
    Chains chains;
    Sums now, before;
  };

  void advance(Group& group, Index total) const;
  /// One chain's average, (K, T).
  Matrix chain_probs(Index chain) const;
  double standard_error() const;
  void add_activity(Posterior& posterior) const;

  const CollapsedRun& run_;
  const Index frames_, states_, features_, lanes_;
  const int threads_;
  std::vector<std::unique_ptr<Group>> groups_;
  Index sweeps_ = 0, stages_ = 0;
  bool converged_ = false;
};

/// Refuses a run whose chains would not fit in memory.
void require_room_to_sample(const Parameters& parameters, Index frames);

}  // namespace gaussprop::switching
