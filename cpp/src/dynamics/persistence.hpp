#pragma once

#include <deque>

#include "dynamics/error_path.hpp"
#include "dynamics/step.hpp"
#include "gp/propagation.hpp"

namespace gaussprop::loops {

/// Turns a step with independent model errors into one with persistent errors.
///
/// An error keeps its size, the posterior variance averaged over the input, and is correlated with
/// earlier ones as the posterior is at their mean inputs. The state covaries with those, so the
/// step's covariance gains a cross term. It stays that of a sum of random variables, and so
/// positive semi-definite. The equations are those of docs/dynamics-mathematics.md.
class Persistence {
 public:
  /// The step's piece must outlive this.
  Persistence(const Step& step, Index steps, const pieces::Mode& mode);

  void clear() noexcept;

  /// Corrects the result of Step::forward for step t.
  Status correct(const Step& step, Index t, double* tape) noexcept;

  /// The reverse of `correct`, from the last step to the first. It adds to the cotangent of the
  /// step's result, and leaves the rest with the evaluator, whose `backward` comes next.
  Status reverse(const Step& step, Index t, const double* tape, double* by_result);

 private:
  /// An error's standard deviation at one step, and its path's size and covariances before it.
  struct Visit {
    double std;
    Index size;
    RowMatrix carried;
  };

  /// The error of one output of one process.
  struct Error {
    Error(const gp::Model& whole, Index output, const pieces::Mode& mode);

    /// The posterior mean alone, whose variance is the part that is not the model's error.
    gp::Model mean_function;
    gp::Propagation propagation;
    Vector slope;

    /// For the reverse pass: each step's visit, and the cotangent of what the path carries.
    std::vector<Visit> visits;
    RowMatrix by_carried;
  };

  Index steps_;
  bool noise_;
  std::vector<ErrorPaths> processes_;
  std::deque<Error> errors_;
  std::vector<pieces::ErrorSource> sources_;
  RowMatrix sensitivity_, propagated_;
  Vector cross_cov_;
};

}  // namespace gaussprop::loops
