#include <algorithm>

#include "compat/shapes.hpp"
#include "compat/ssm_problem.hpp"
#include "platform/parallel.hpp"
#include "switching/mean_field.hpp"

namespace gaussprop::compat {
namespace {

SsmVariational corrected_density(const SsmProblem& problem) {
  const switching::Model model(problem.parameters());
  switching::MeanField field(model, problem.run(), max_threads());
  InferenceSettings settings;
  settings.tol = problem.tol;
  field.converge(settings);

  SsmVariational result;
  Array means;
  field.sweep_and_record(result.alpha, means);
  result.mu_qz = permute_axes(means, {2, 1, 0});
  Posterior posterior = field.posterior();
  result.q_x = std::move(posterior.state_probs);
  result.converged = posterior.converged;

  Matrix G = Matrix::Zero(problem.D, problem.D);
  for (Index l = 0; l < std::min(problem.L, problem.T); ++l) {
    G += problem.H(l).transpose() * problem.noise_precision * problem.H(l);
  }
  problem.condition(G, result);
  return result;
}

}  // namespace

SsmVariational ssm_variational_density(const SsmParams& params, const SsmData& data, bool literal) {
  const SsmProblem problem(params, data);
  return literal ? literal_density(problem) : corrected_density(problem);
}

}  // namespace gaussprop::compat
