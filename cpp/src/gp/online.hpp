#pragma once

#include <functional>
#include <optional>

#include "gaussprop/gp_online.hpp"
#include "gp/screening.hpp"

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
  Window(GpParameters parameters, Index capacity, Keep keep, const Fill& fill);

  Index size() const noexcept { return model_->parameters.inputs.shape[0]; }
  Index capacity() const noexcept { return capacity_; }
  const std::vector<State>& states() const noexcept { return states_; }
  /// Absent from a sliding window.
  std::optional<Screening>& screening() noexcept { return screening_; }
  std::shared_ptr<const Model> model() const noexcept { return model_; }

  Status add_point(const double* input, const double* target) noexcept;
  void add_rows(const double* inputs, const double* targets, Index rows);
  void drop_point(Index index) noexcept;

 private:
  /// Changes the data and the states, but not the model's caches.
  Status insert(const double* input, const double* target, int threads) noexcept;
  Status insert_if_informative(const double* input, const double* target, int threads) noexcept;
  void try_point(const double* input, const double* target, int threads) noexcept;
  /// These four are for the point on trial.
  Status check_trial() const noexcept;
  Index least_informative() const noexcept;
  std::optional<Index> most_contradicted(Index output, const double* input,
                                         Index count) const noexcept;
  /// `dropped` is the point that makes room, if the window is full.
  void accept(const double* input, const double* target, Index dropped, int threads) noexcept;
  void erase(Index index) noexcept;
  /// Brings the points into line with the inputs.
  void arrange_points() noexcept;
  void remove_data(Index index) noexcept;
  void solve(Index output) noexcept;
  /// Sets the model's caches, if the points have changed.
  void publish(int threads) noexcept;

  Index capacity_;
  std::shared_ptr<Model> model_;
  std::shared_ptr<Matrix> points_;
  std::vector<State> states_;
  /// (E,): the extra noise variance that new points get. Empty if the model has none.
  std::vector<double> new_extra_noise_;
  /// (E,): those of the point on trial, with signal_std = 1.
  std::vector<PredictionError> errors_;
  std::optional<Screening> screening_;
  bool published_ = false;
};

}  // namespace gaussprop::gp
