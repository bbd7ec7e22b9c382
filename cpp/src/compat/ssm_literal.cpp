// The numbers that the original gives. docs/matlab-switching.md lists the faults reproduced here.
#include <cmath>
#include <limits>

#include "base/checks.hpp"
#include "compat/shapes.hpp"
#include "compat/ssm_problem.hpp"
#include "platform/interrupt.hpp"
#include "switching/response.hpp"
#include "switching/transitions.hpp"

namespace gaussprop::compat {
namespace {

using switching::columns;
using switching::Stack;

constexpr Index kMostSweeps = 100'000;
/// A frame starts from this many steps of its own transitions, from the first state.
constexpr int kStartingSteps = 100;

/// Eigen's own exponential never reaches zero, and where this underflows decides the outcome.
double plain_exp(double x) { return std::exp(x); }

/// q(x), whose updates never look at the data.
class States {
 public:
  explicit States(const SsmProblem& problem)
      : q(problem.K, problem.T), alpha(Matrix::Zero(problem.K, problem.T)) {
    const Index K = problem.K, T = problem.T;
    require_memory(sizeof(double) * static_cast<double>(T) * K * (simd::padded(K) + 2 * problem.D),
                   "data.T = " + std::to_string(T), "split the recording");
    const switching::Transitions transitions{switching::Parameters(problem.parameters())};
    log_p_ = Stack(T, K, K);
    transitions.tabulate(columns(problem.stimulus.data(), T, transitions.stimuli()), log_p_.data());
    for (Index t = 0; t < T; ++t) {
      const Matrix p = log_p_[t].unaryExpr(&plain_exp);
      Vector probs = Vector::Unit(K, 0);
      for (int step = 0; step < kStartingSteps; ++step) probs = p * probs;
      q.col(t) = probs;
      log_p_[t] = (p.array() + std::numeric_limits<double>::epsilon()).log();
    }
  }

  /// Returns the relative change of alpha, whose first frame accumulates from sweep to sweep.
  double sweep() {
    const Matrix before = alpha;
    for (Index t = 0; t < q.cols(); ++t) {
      if (t > 0) alpha.col(t).noalias() = log_p_[t] * q.col(t - 1);
      if (t + 1 < q.cols()) alpha.col(t).noalias() += log_p_[t + 1].transpose() * q.col(t + 1);
      q.col(t) = alpha.col(t).unaryExpr(&plain_exp);
      q.col(t) /= q.col(t).sum();
    }
    return (alpha - before).norm() / before.norm();
  }

  /// A column for each frame.
  Matrix q, alpha;

 private:
  /// Column i of matrix t is log(P_t(i, .) + eps).
  Stack log_p_;
};

/// The means of q(z | x), with a running residual.
class Means {
 public:
  Means(const SsmProblem& problem, SsmVariational& result)
      : mu({problem.T, problem.K, problem.D}), problem_(problem) {
    const Index D = problem.D, K = problem.K;
    Matrix total = Matrix::Zero(D, D);
    for (Index l = 0; l < problem.L; ++l) {
      total += problem.H(l);
      gains_.push_back(problem.H(l) * problem.noise_precision);
    }
    const auto covs = problem.condition(total * problem.noise_precision * total, result);
    covs_.resize(K * D, D);
    prior_.resize(K * D);
    for (Index k = 0; k < K; ++k) {
      covs_.middleRows(k * D, D) = covs[k];
      prior_.segment(k * D, D) =
          covs[k] * (problem.precisions[k] * columns(problem.means.data(), K, D).col(k));
    }
    for (Index t = 0; t < problem.T; ++t) frame(t).reshaped() = prior_;
  }

  void sweep(const Matrix& q) {
    const Index D = problem_.D, L = problem_.L, T = problem_.T;
    // Frames past the end take part, as if y were zero there, and with the opposite sign.
    Matrix activity = Matrix::Zero(D, T + L - 1);
    for (Index t = 0; t < T; ++t) activity.col(t) = frame(t) * q.col(t);
    Matrix residual = -switching::convolve(problem_.response, activity);
    residual.leftCols(T) += columns(problem_.y.data, T, D);
    Vector b(D), expected(D);
    for (Index t = 0; t < T; ++t) {
      b.setZero();
      for (Index l = 0; l < L; ++l) {
        residual.col(t + l).noalias() += problem_.H(l) * activity.col(t);
        b.noalias() += (t + l < T ? 1.0 : -1.0) * gains_[l] * residual.col(t + l);
      }
      frame(t).reshaped() = prior_ + covs_ * b;
      expected.noalias() = frame(t) * q.col(t);
      for (Index l = 0; l < L; ++l) residual.col(t + l).noalias() -= problem_.H(l) * expected;
    }
  }

  /// (T, K, D).
  Array mu;

 private:
  Eigen::Map<Matrix> frame(Index t) {
    return {mu.data() + t * problem_.K * problem_.D, problem_.D, problem_.K};
  }

  const SsmProblem& problem_;
  /// H_l invSigma_eps, where H_l' belongs.
  std::vector<Matrix> gains_;
  /// Sigma_qz, and the means for b = 0, with the states one above another.
  Matrix covs_;
  Vector prior_;
};

/// The stopping rule reads alpha alone, so a failure shows before any work on the means.
Index count_sweeps(const SsmProblem& problem) {
  States states(problem);
  Index sweeps = 1;
  for (; !(states.sweep() < problem.tol); ++sweeps) {
    check_interrupt();
    if (sweeps < kMostSweeps && problem.T > 1 && states.q.allFinite()) continue;
    refuse(
        "the original's stopping rule is never met with data.tol = %g: %s after %td sweeps. Raise "
        "data.tol, or use the corrected updates",
        problem.tol, states.q.allFinite() ? "it has not converged" : "q_x underflows to NaN",
        sweeps);
  }
  return sweeps;
}

}  // namespace

SsmVariational literal_density(const SsmProblem& problem) {
  SsmVariational result;
  const Index sweeps = count_sweeps(problem);
  States states(problem);
  Means means(problem, result);
  for (Index done = 0; done < sweeps; ++done) {
    states.sweep();
    means.sweep(states.q);
  }
  result.alpha = Array(ArrayView{states.alpha.data(), {problem.T, problem.K}});
  result.q_x = Array(ArrayView{states.q.data(), {problem.T, problem.K}});
  result.mu_qz = permute_axes(means.mu, {2, 1, 0});
  return result;
}

}  // namespace gaussprop::compat
