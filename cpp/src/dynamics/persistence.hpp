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
/// positive semi-definite.
class Persistence {
 public:
  /// `piece` is the step's, and must outlive this.
  Persistence(const Piece& piece, const Step& step, Index steps, const pieces::Mode& mode);

  void clear() noexcept;

  /// Corrects the result of Step::forward.
  Status correct(const Step& step, double* tape) noexcept;

 private:
  /// One output's posterior mean, whose variance is the part that is not the model's error.
  struct MeanFunction {
    MeanFunction(const gp::Model& whole, Index output, int threads);
    gp::Model model;
    gp::Propagation propagation;
    Vector slope;
  };

  bool noise_;
  std::vector<ErrorPaths> processes_;
  std::deque<MeanFunction> means_;
  std::vector<pieces::Site> sites_;
  RowMatrix reach_, moved_;
  Vector shared_;
};

}  // namespace gaussprop::loops
