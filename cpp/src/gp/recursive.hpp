#pragma once

#include "gp/change_detector.hpp"
#include "gp/model.hpp"

namespace gaussprop::gp {

/// A sparse Gaussian process that takes in targets one at a time and keeps none of them, as in
/// Csató and Opper (2002). Its inducing points come and go, within a capacity.
///
/// With the L and M of gp/sparse.hpp, an output is signal_std w' L^-1 k(x), and its weights w have
/// the precision M M'. A step calls `visit`, then `learn` or `forget`, and then `publish`. Only the
/// constructor and `visit_state` allocate.
class RecursiveProcess {
 public:
  /// Starts from a sparse model of at most `capacity` inducing points.
  RecursiveProcess(const Model& start, Index capacity, std::shared_ptr<std::recursive_mutex> mutex);

  Index size() const noexcept { return size_; }
  std::shared_ptr<const Model> model() const noexcept { return model_; }

  /// Makes x (D,) the current input. The current target of output e is taken to be the function at
  /// x, plus carried[e] times the target before: so targets with correlated noise can be whitened.
  void visit(const double* x, const double* carried) noexcept;

  /// That of the function in the current target.
  double variance(Index output) const noexcept;

  /// Takes in the current targets, given as the `errors` (E,) of a model that this is a part of.
  /// Adds to `explained` (E,) what it takes from each error. False if it had nothing to learn.
  bool learn(const PredictionError* errors, double* explained) noexcept;

  /// Allows for an unknown change of one output, of this standard deviation. Its mean stays.
  void forget(Index output, double amplitude) noexcept;

  /// Gives an output these length scales (D,), and keeps what it knows at its points.
  void rescale(Index output, const Vector& lengthscales) noexcept;

  /// Brings the model into line with the outputs that have changed.
  void publish() noexcept;

  /// Throws std::invalid_argument if the visitor leaves a state that is not valid.
  void visit_state(const StateVisitor& visit, bool restoring);

 private:
  /// One output, with signal_std = 1. The leading rows and lower triangles are in use, and there is
  /// room for one point over the capacity.
  struct State {
    RowMatrix points;
    std::shared_ptr<Matrix> padded_points;
    /// L and M.
    Matrix factor, precision;
    Vector weights;
    /// L^-1 k at the current input, and the slope of the current target by the weights.
    Vector basis, regressors;
    /// The variance of the current target that the weights account for, and the rest.
    double resolved = 0, unresolved = 0;
    /// For each point, twice the information that dropping it would lose.
    Vector saliency;
    /// The same for the inputs that were turned away since the last was taken.
    double missed = 0;
    bool changed = true;
  };

  double signal(Index e) const noexcept { return model_->parameters.signal_std[e]; }
  double inducing_noise(Index e) const noexcept;
  void evaluate_basis(Index e, const double* x, Index n) noexcept;
  void extend_factor(Index e, Index n) noexcept;
  void append(Index e) noexcept;
  void remove(State& state, Index index) noexcept;
  double target_variance(const State& state, Index n) noexcept;
  double update(State& state, Index n, double error, double other_variance) noexcept;
  void invert(Matrix& factor) noexcept;
  void set_kernel() noexcept;
  void publish(Index e) noexcept;

  Index capacity_, size_;
  std::shared_ptr<Model> model_;
  std::vector<State> states_;
  Vector input_, column_, other_column_, values_, variances_;
  Buffer square_, other_square_;
};

/// A sparse model with the posterior of an exact one, to within a tenth of its noise or as nearly
/// as `most` inducing points allow.
GaussianProcess sparse_equivalent(const GaussianProcess& exact, Index most);

}  // namespace gaussprop::gp
