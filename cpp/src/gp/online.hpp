#pragma once

#include <functional>

#include "gaussprop/status.hpp"
#include "gp/model.hpp"

namespace gaussprop::gp {

/// The points behind an OnlineGaussianProcess. The calls are those of that class.
class Window {
 public:
  /// One output, with signal_std = 1. The top left n x n lower triangles are in use.
  struct State {
    /// L and W = A^-1, with room for one point over the capacity.
    Matrix factor, inverse;
    /// The rows that a point on trial would add to L and to L^-1.
    Vector row, inverse_row;
    /// L^-1 y and A^-1 y.
    Vector whitened, beta;
  };

  /// fill(model, output, state) sets the factor and inverse for the first points.
  using Fill = std::function<void(const Model&, Index, State&)>;
  Window(GpParameters parameters, Index capacity, const Fill& fill);

  Index size() const noexcept { return model_->parameters.inputs.shape[0]; }
  Index capacity() const noexcept { return capacity_; }
  const std::vector<State>& states() const noexcept { return states_; }
  std::shared_ptr<const Model> model() const noexcept { return model_; }

  Status add_point(const double* input, const double* target) noexcept;
  void add_rows(const double* inputs, const double* targets, Index rows);
  void drop_point(Index index) noexcept;
  std::shared_ptr<const Model> snapshot() const;

 private:
  /// Changes the data and the states, but not the model's caches.
  Status insert(const double* input, const double* target, int threads) noexcept;
  void try_point(Index output, const double* input) noexcept;
  /// Brings the points into line with the inputs.
  void arrange_points() noexcept;
  void remove_data(Index index) noexcept;
  void solve(Index output) noexcept;
  /// Sets the caches of a model that has this window's points.
  void publish(Model& model, int threads) const noexcept;

  Index capacity_;
  std::shared_ptr<Model> model_;
  std::shared_ptr<Matrix> points_;
  std::vector<State> states_;
  /// (E,): the extra noise variance that new points get. Empty if the model has none.
  std::vector<double> new_extra_noise_;
};

}  // namespace gaussprop::gp
