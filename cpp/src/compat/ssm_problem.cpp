#include "compat/ssm_problem.hpp"

#include <algorithm>
#include <cmath>

#include "base/checks.hpp"
#include "compat/shapes.hpp"
#include "switching/covariance.hpp"

namespace gaussprop::compat {
namespace {

ArrayView checked(const char* name, const ArrayView& array, const Shape& shape, const char* axes) {
  const ArrayView restored = restore_axes(name, array, shape, std::string("for ") + axes);
  require_finite(name, restored);
  return restored;
}

/// The first `rows` rows of a matrix that may have more.
ArrayView leading_rows(const char* name, const ArrayView& array, Index rows, Index cols,
                       const char* axes) {
  const Index held = cols > 0 && array.size() % cols == 0 ? array.size() / cols : 0;
  const bool longer =
      held > rows && (array.shape.rank() < 2 || cols == 1 || array.shape[0] == held);
  restore_axes(name, array, {longer ? held : rows, cols}, std::string("for ") + axes);
  return {array.data, {rows, cols}};
}

Matrix inverse(const std::string& name, const Matrix& precision) {
  using namespace switching;
  return outer_square(inverse_of_root(checked_root(name, precision, Rank::full)).transpose());
}

/// `s`, with the rows of `u` at the frames whose stimulus is hidden.
Array merged_stimulus(const SsmParams& params, const SsmData& data, Index T, Index S) {
  Array stimulus(leading_rows("data.s", data.s, T, S, "(T, stimuli)"));
  if (params.u.given() && !data.u_idx.given()) {
    refuse("data must have the field 'u_idx', as params has 'u'");
  }
  for (double frame : params.u.given() ? data.u_idx : ArrayView{}) {
    if (!(frame >= 1 && frame == std::floor(frame))) {
      refuse("data.u_idx must hold frame numbers, counted from 1, got %g", frame);
    }
    if (frame > static_cast<double>(T)) continue;
    const Index t = static_cast<Index>(frame) - 1;
    const ArrayView u = leading_rows("params.u", params.u, t + 1, S, "the frames in data.u_idx");
    std::copy_n(u.data + t * S, S, stimulus.data() + t * S);
  }
  require_finite(params.u.given() ? "(data.s with params.u)" : "data.s", stimulus);
  return stimulus;
}

}  // namespace

SsmProblem::SsmProblem(const SsmParams& params, const SsmData& data)
    : D(count("data.D", data.D)),
      L(count("data.L", data.L)),
      T(count("data.T", data.T)),
      K(count("data.K", data.K)),
      tol(scalar("data.tol", data.tol)) {
  require_positive("data.tol", {&tol, {}});
  response = permute_axes(checked("params.H", params.H, {D, D, L}, "(D, D, L)"), {2, 0, 1});
  means = permute_axes(checked("params.mu_z", params.mu_z, {D, K}, "(D, K)"), {1, 0});

  covs = permute_axes(checked("params.invSigma_z", params.invSigma_z, {D, D, K}, "(D, D, K)"),
                      {2, 0, 1});
  for (Index k = 0; k < K; ++k) {
    auto page = RowMatrix::Map(&covs[k * D * D], D, D);
    precisions.emplace_back(page);
    page = inverse("params.invSigma_z(:, :, " + std::to_string(k + 1) + ")", page);
  }
  noise_cov = Array(checked("params.invSigma_eps", params.invSigma_eps, {D, D}, "(D, D)"));
  noise_precision = Eigen::Map<const RowMatrix>(noise_cov.data(), D, D);
  RowMatrix::Map(noise_cov.data(), D, D) = inverse("params.invSigma_eps", noise_precision);

  const Index S = params.omega.size() / K;
  const ArrayView omega = checked("params.omega", params.omega, {S, K}, "(stimuli, K)");
  weights = Array(checked("params.W", params.W, {S, K, K}, "(stimuli, K, K)"));
  for (Index flat = 0; flat < S * K * K; ++flat) {
    weights[flat] += omega.data[flat / (K * K) * K + flat % K];
  }
  logits = Array({K, K});
  y = leading_rows("data.y", data.y, T, D, "(T, D)");
  require_finite("data.y", y);
  stimulus = merged_stimulus(params, data, T, S);
}

std::vector<Matrix> SsmProblem::condition(const Matrix& G, SsmVariational& result) const {
  Array summed({K, D, D}), inverted({K, D, D});
  std::vector<Matrix> inverses;
  for (Index k = 0; k < K; ++k) {
    Eigen::Map<RowMatrix> precision(summed.data() + k * D * D, D, D);
    precision = precisions[k] + G;
    RowMatrix::Map(&inverted[k * D * D], D, D) = inverses.emplace_back(inverse(
        "invSigma_qz(:, :, " + std::to_string(k + 1) + "), from params.invSigma_z and params.H,",
        precision.selfadjointView<Eigen::Upper>()));
  }
  result.invSigma_qz = permute_axes(summed, {1, 2, 0});
  result.Sigma_qz = permute_axes(inverted, {1, 2, 0});
  return inverses;
}

}  // namespace gaussprop::compat
