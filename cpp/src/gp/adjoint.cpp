#include "gp/adjoint.hpp"

#include <stdexcept>

#include "gp/exact.hpp"
#include "gp/kernels/rbf.hpp"

namespace gaussprop::gp {

ParameterChain::ParameterChain(const Model& model) : model_(model) {
  const Index n = model.parameters.inputs.shape[0];
  for (Index e = 0; e < model.E; ++e) {
    Matrix padded = Matrix::Zero(model.count, n);
    fill_kernel_matrix(*model.outputs[e].points, model.outputs[e].inverse_lengthscales, padded);
    Matrix& a = factors_.emplace_back(padded.topRows(n));
    a.diagonal() += scaled_noise(model.parameters, e);
    if (!dense::cholesky(a)) throw std::logic_error("a model's kernel matrix no longer factorises");
  }
}

ParameterGradient ParameterChain::operator()(const Adjoint& adjoint) const {
  const GpParameters& parameters = model_.parameters;
  const Index n = parameters.inputs.shape[0], D = model_.D, E = model_.E;
  ParameterGradient result{adjoint.points.topRows(n), Matrix::Zero(n, E), Matrix::Zero(D + 2, E)};
  result.log_scales.topRows(D) = adjoint.log_lengthscales;
  Matrix by_kernel(model_.count, n), differences(n, D);
  Vector squares(D);
  for (Index e = 0; e < E; ++e) {
    if (adjoint.beta.col(e).isZero(0)) continue;
    const Output& output = model_.outputs[e];
    const Matrix &factor = factors_[e], &x = *output.points;
    const auto beta = output.beta.head(n);
    Vector gamma = factor.triangularView<Eigen::Lower>().solve(adjoint.beta.col(e).head(n));
    factor.triangularView<Eigen::Lower>().transpose().solveInPlace(gamma);

    // The mean depends on signal_std only through A's noise.
    const double signal = parameters.signal_std[e], ratio = parameters.noise_std[e] / signal;
    result.targets.col(e) = gamma / signal;
    result.log_scales(D, e) = 2 * gamma.cwiseProduct(beta).dot(scaled_noise(parameters, e));
    result.log_scales(D + 1, e) = -2 * ratio * ratio * gamma.dot(beta);
    for (Index b = 0; b < n; ++b) by_kernel.col(b).head(n) = -beta[b] * gamma - gamma[b] * beta;
    differences.setZero();
    squares.setZero();
    const simd::ConstBlock points{x.data(), n, D, x.rows()};
    simd::kernels<simd::Rbf>().add_difference_moments(
        points, points, output.inverse_lengthscales.data(),
        {by_kernel.data(), n, n, by_kernel.rows()}, {differences.data(), n, D, n}, squares.data());
    const auto precision = output.inverse_lengthscales.cwiseAbs2();
    result.inputs += differences * precision.asDiagonal();
    result.log_scales.col(e).head(D) += 0.5 * squares.cwiseProduct(precision);
  }
  return result;
}

}  // namespace gaussprop::gp
