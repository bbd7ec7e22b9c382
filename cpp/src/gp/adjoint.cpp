#include "gp/adjoint.hpp"

#include <stdexcept>

#include "gp/exact.hpp"

namespace gaussprop::gp {

ParameterChain::ParameterChain(const Model& model) : model_(model) {
  const Index n = model.parameters.inputs.shape[0];
  for (Index e = 0; e < model.E; ++e) {
    const Output& output = model.outputs[e];
    if (!factorise_kernel_matrix(*output.points, output.inverse_lengthscales,
                                 scaled_noise(model.parameters, e),
                                 factors_.emplace_back(model.count, n).topRows(n))) {
      throw std::logic_error("a model's kernel matrix no longer factorises");
    }
  }
}

ParameterGradient ParameterChain::operator()(const Adjoint& adjoint) const {
  const GpParameters& parameters = model_.parameters;
  const Index n = parameters.inputs.shape[0], D = model_.D, E = model_.E;
  ParameterGradient result{adjoint.points.topRows(n), Matrix::Zero(n, E), Matrix::Zero(D + 2, E)};
  result.log_scales.topRows(D) = adjoint.log_lengthscales;
  Matrix by_kernel(model_.count, n);
  for (Index e = 0; e < E; ++e) {
    if (adjoint.beta.col(e).isZero(0)) continue;
    const Output& output = model_.outputs[e];
    const auto lower = factors_[e].topRows(n).triangularView<Eigen::Lower>();
    const auto beta = output.beta.head(n);
    Vector gamma = lower.solve(adjoint.beta.col(e).head(n));
    lower.transpose().solveInPlace(gamma);

    // The mean depends on signal_std only through A's noise.
    const double signal = parameters.signal_std[e], ratio = parameters.noise_std[e] / signal;
    result.targets.col(e) = gamma / signal;
    result.log_scales(D, e) = 2 * gamma.cwiseProduct(beta).dot(scaled_noise(parameters, e));
    result.log_scales(D + 1, e) = -2 * ratio * ratio * gamma.dot(beta);
    for (Index b = 0; b < n; ++b) by_kernel.col(b).head(n) = -beta[b] * gamma - gamma[b] * beta;
    KernelGradient sums(n, D);
    sums.add(*output.points, 0, *output.points, 0, output.inverse_lengthscales,
             by_kernel.topRows(n));
    const auto precision = output.inverse_lengthscales.cwiseAbs2();
    result.inputs += sums.differences * precision.asDiagonal();
    result.log_scales.col(e).head(D) += 0.5 * sums.squares.cwiseProduct(precision);
  }
  return result;
}

}  // namespace gaussprop::gp
