#pragma once

#include <cmath>
#include <vector>

#include "gp/model.hpp"
#include "pieces/packed.hpp"

// The equations are those of docs/dynamics-mathematics.md.
namespace gaussprop::loops {

using Row = Eigen::RowVectorXd;
using ConstRowRef = Eigen::Ref<const Row>;

/// The reciprocals of variances, or zero where they have none.
template <class Variances>
auto precisions(const Variances& variances) noexcept {
  return variances.unaryExpr([](double each) { return std::isnormal(each) ? 1 / each : 0; });
}

/// The past errors of one output of a Gaussian process, and the part of the state that they make
/// up: each error has a point and a row of weights, and is scaled to a variance of one.
///
/// A step calls `visit`, `cross_cov`, `transform` and `remember`, or `transform` alone. Only the
/// last two change what is remembered. Only the constructor allocates.
class ErrorMemory {
 public:
  /// It has room for `room` errors, and can rewind `taped_steps` steps.
  ErrorMemory(const gp::Model& model, Index output, Index states, Index room, Index taped_steps);

  void clear() noexcept { size_ = time_ = 0; }

  /// Makes the error at x (D,) the current one.
  void visit(const double* x) noexcept;

  /// The current error's variance at its point, over the signal's.
  double variance() const noexcept { return variance_; }

  /// The current error's covariance with the state, (R1).
  void cross_cov(Eigen::Ref<Row> out) const noexcept;

  /// Follows the state through a linear map, which multiplies rows from the right.
  void transform(const RowMatrix& map) noexcept;

  /// Adds the current error, by (R4) if it takes another's slot, and returns its slot. `precision`
  /// has the precisions of the new state's entries.
  Index remember(ConstRowRef weights, const Vector& precision) noexcept;

  /// Once all taped steps are done: goes back by one, to just after its visit.
  void rewind() noexcept;

  /// The reverse pass calls these two after each rewind. The first sets the cotangent of remember's
  /// `weights`, and adds to that of transform's `map`. The second adds the gradient by the visit's
  /// point to `by_x`.
  void reverse_update(Eigen::Ref<Row> by_weights, RowMatrix& by_map) noexcept;
  void reverse_visit(ConstRowRef by_cross_cov, double* by_x) noexcept;

 private:
  friend class LaterErrors;

  /// The slot of a step that visited no error.
  static constexpr Index kNoSlot = -1;

  /// What a step found and did: the errors before it, where its own went, and the correlation with
  /// the error that this replaced.
  struct Update {
    Index size, slot;
    double share;
  };

  void whiten(const double* x) noexcept;
  void store(Index slot) noexcept;
  void follow_update() noexcept;
  Index choose_slot(const Vector& precision) noexcept;
  void replay(Index last) noexcept;
  auto taped_weights(Index index) noexcept { return tape_.middleCols(index * E_, E_); }

  const gp::Model& model_;
  const gp::Output& output_;
  /// `count_` is the most points that the model may have, and kernels beyond its own are zero.
  Index index_, count_, version_, D_, E_, room_, size_ = 0, time_ = 0;

  /// For each error: its point, its kernels with the data as gp::whiten leaves them, the reciprocal
  /// of its standard deviation, and its weights.
  Matrix points_, whitened_;
  Vector scales_;
  Matrix weights_, spare_;

  /// The same for the current error, and its prior and posterior correlations with the others.
  Vector point_, own_whitened_, signed_, prior_, correlations_, loss_;
  double variance_ = 0, scale_ = 0;
  Buffer kernel_;

  /// The weights of every step would take memory quadratic in the steps. So the tape has those at
  /// the start of each block of steps, and then those within one block, which `replay` fills.
  Index block_, blocks_;
  Matrix tape_;
  std::vector<Update> updates_;
  RowMatrix maps_, added_, visited_, replaced_;

  /// A column for each error, and one for the current: the cotangents of its point, which lacks a
  /// division by the squared length scales, of its whitened kernels, which lack their signs, and of
  /// the logarithm of its scale.
  Matrix by_errors_, by_weights_;
  Vector by_correlations_, unused_;
};

/// For a smoother: the errors of one output that come after a step, gathered while the memory of
/// those before it is rewound.
class LaterErrors {
 public:
  explicit LaterErrors(ErrorMemory& earlier);

  /// Goes back by a step, and adds its error, if it had one, with these `weights`. Sets `cross_cov`
  /// to that error's covariance with the sum of the later ones.
  void rewind(ConstRowRef weights, const Vector& precision, Eigen::Ref<Row> cross_cov);

  /// The covariance (E, E) of the sum of the earlier errors with the sum of these.
  Matrix covariance_with_earlier() const;

  void transform(const RowMatrix& map) noexcept { later_.transform(map); }

 private:
  ErrorMemory& earlier_;
  ErrorMemory later_;
  /// A row for each earlier error, and a column for each later one.
  Matrix correlations_;
};

}  // namespace gaussprop::loops
