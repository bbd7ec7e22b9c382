#pragma once

#include <vector>

#include "gp/pair.hpp"
#include "gp/series.hpp"
#include "platform/signal.hpp"

namespace gaussprop::gp {

/// Roughly the multiply-adds in one propagation.
double propagation_work(const Model& model) noexcept;

/// The moments of all outputs at one Gaussian input. The calls are those of Workspace.
class Propagation {
 public:
  /// `derivatives` makes room for jacobians and vjp.
  Propagation(const Model& model, int threads, bool derivatives);

  Status propagate(const double* mean, const double* cov, MomentOptions options,
                   MomentsView out) noexcept;
  Status jacobians(const double* mean, const double* cov, MomentOptions options, MomentsView out,
                   JacobiansView jacobians) noexcept;
  /// For a mean-only model, the gradient by its parameters may be added to `adjoint` too.
  Status vjp(const double* mean, const double* cov, MomentOptions options, Cotangents cotangents,
             MomentsView out, GradientView gradient, Adjoint* adjoint = nullptr) noexcept;

  /// The steps of those calls. After a start that succeeds, sum_output may be called for each
  /// output in turn, and then comes one finish. Only sum_output reads the large caches, so several
  /// inputs that take turns at it fetch them from memory once. If the call is `interruptible`, a
  /// finish may throw as check_interrupt does.
  Status start(const double* mean, const double* cov, MomentOptions options, bool derivatives,
               bool interruptible = false) noexcept;
  void sum_output(Index output) noexcept;
  void finish(MomentsView out);
  void finish_jacobians(MomentsView out, JacobiansView jacobians);

  /// After a finish with derivatives: the gradient of vjp, for any number of cotangents in turn.
  void pull_back(Cotangents cotangents, GradientView gradient, Adjoint* adjoint = nullptr) noexcept;

  int threads() const noexcept { return threads_; }

  /// The degree of the series in the last call, or zero if that used the pair loop throughout.
  int series_degree() const noexcept { return series_degree_; }

 private:
  template <class Run>
  void share_out(Index tasks, double work, const Run& run) const;
  void sum_pairs();
  void sum_series() noexcept;
  void expect(Index output, int thread) noexcept;
  void sum_part(Index i, Index j, Index which, int thread) noexcept;
  PairOf pair_of(Index i, Index j, int thread) noexcept;
  void keep_semidefinite(small::Mat cov) noexcept;
  int threads_for(double work) const noexcept;

  /// The record of a part of pair (i, j), j <= i: its covariance, then the gradient of E[f_i f_j].
  double* record(Index i, Index j, Index which = 0) const noexcept {
    return records_ + ((i * (i + 1) / 2 + j) * parts_ + which) * record_size_;
  }

  const Model& model_;
  int threads_;
  Index parts_, record_size_;
  /// Of the call in progress.
  MomentOptions options_;
  bool derivatives_, interruptible_, outputs_summed_;
  int series_degree_ = 0;
  std::uint64_t calls_ = 0;
  Buffer memory_;
  GaussianInput input_;
  std::vector<Expectation> expectations_;
  /// For each output, and then for the series.
  std::vector<Signal> ready_;
  /// For each thread.
  std::vector<Pair> pairs_;
  std::vector<Spreads> spreads_;
  Series series_;
  double *records_, *work_;
};

}  // namespace gaussprop::gp
