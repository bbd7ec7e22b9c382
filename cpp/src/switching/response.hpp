#pragma once

#include "switching/kernels/mean_field.hpp"
#include "switching/parameters.hpp"
#include "switching/stack.hpp"

namespace gaussprop::switching {

/// y += H_lag z, for each column, given a response of any of the three shapes.
void add_response(const ArrayView& response, Index lag, const dense::ConstRef& z, dense::Ref y);

/// The response to the activity in the columns of `z`, over as many frames.
Matrix convolve(const ArrayView& response, const dense::ConstRef& z);

/// The response and noise, in the basis that inference works in.
///
/// The activity is centred on the average of the means, and measured in units of the noise, so that
/// neither offsets nor units cost accuracy. G then has a unit diagonal, and is the identity for a
/// shared response. The cheapest coupling is found from the values, not from the array's shape.
class Response {
 public:
  explicit Response(const Parameters& parameters);

  simd::Filter filter() const;
  bool shared() const { return coupling_ == simd::Coupling::shared; }
  /// Without the zeros at the response's end.
  Index lags() const { return lags_; }
  /// Whether frames are independent given the states.
  bool is_markov() const { return markov_; }

  /// H_lag' noise^-1 H_lag in the basis. It is 1 x 1 for a shared response.
  Matrix information(Index lag) const;

  /// Each state's covariance in the basis.
  std::vector<Matrix> covs_in_basis(const Parameters& parameters) const;
  const Matrix& basis() const { return to_basis_; }
  const Matrix& inverse_basis() const { return from_basis_; }
  const Vector& centre() const { return centre_; }
  /// Each column of `activity`, which is in the basis, in the model's own units.
  void from_basis(const dense::ConstRef& activity, dense::Ref out) const;

  /// The frames from `first` on, the columns of `y`, less their values for activity at the centre.
  /// A missing frame gives zero.
  Matrix centred(const dense::ConstRef& y, Index first) const;
  /// Adds the same, in the residual's basis.
  void add_residual(const dense::ConstRef& y, Index first, dense::Ref residual) const;
  /// The log density of the noise that these columns of the residual imply, `seen` of them
  /// observed.
  double log_density(const dense::ConstRef& residual, Index seen) const;
  /// The log density of a frame without noise.
  double log_normaliser() const { return log_normaliser_; }

 private:
  void tabulate_shared(const Vector& h);
  void tabulate_by_feature(const Matrix& h);
  void tabulate_full(const ArrayView& response);

  Index features_, lags_;
  bool markov_;
  simd::Coupling coupling_;
  Vector centre_;
  /// Column l is y at frame l, without noise, for activity at the centre.
  Matrix baseline_;
  /// `whiten_` takes y to the residual's basis.
  Matrix noise_root_, whiten_, to_basis_, from_basis_;
  double log_normaliser_;
  Stack gather_, scatter_;
};

}  // namespace gaussprop::switching
