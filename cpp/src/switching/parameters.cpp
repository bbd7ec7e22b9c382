#include "switching/parameters.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/checks.hpp"
#include "switching/covariance.hpp"
#include "switching/stack.hpp"

namespace gaussprop::switching {
namespace {

std::string counted(Index count, const char* noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

Index leading_length(const ArrayView& array) { return array.shape.rank() > 0 ? array.shape[0] : 0; }

Array checked(const char* name, const ArrayView& array, const Shape& shape,
              const std::string& reason) {
  require_shape(name, array, shape, reason);
  require_finite(name, array);
  return Array(array);
}

Array checked_response(const ArrayView& response, Index D) {
  const Index L = leading_length(response);
  const Shape& shape = response.shape;
  if (L == 0 || (shape != Shape{L} && shape != Shape{L, D} && shape != Shape{L, D, D})) {
    Status::invalid(
        "response must have shape (L,), (L, %td) or (L, %td, %td) for L >= 1 lags, to match the %s "
        "of means, got %s",
        D, D, D, counted(D, "feature").c_str(), shape.text().c_str())
        .raise();
  }
  require_finite("response", response);
  if (std::all_of(response.begin(), response.end(), [](double h) { return h == 0; })) {
    Status::invalid("response is zero everywhere, so the data would say nothing").raise();
  }
  return Array(response);
}

Array checked_logits(const ArrayView& logits, Index K, const std::string& reason) {
  require_shape("transition_logits", logits, {K, K}, reason);
  for (Index flat = 0; flat < K * K; ++flat) {
    if (logits.data[flat] < INFINITY) continue;
    Status::invalid("transition_logits must be finite or -inf, but %s is %g",
                    element_name("transition_logits", logits.shape, flat).c_str(),
                    logits.data[flat])
        .raise();
  }
  for (Index i = 0; i < K; ++i) {
    if (columns(logits.data, K, K).col(i).maxCoeff() > -INFINITY) continue;
    Status::invalid(
        "transition_logits must allow a transition from state %td, but its row is all -inf", i)
        .raise();
  }
  return Array(logits);
}

Array checked_initial(const ArrayView& given, Index K, const std::string& reason) {
  if (!given.given()) return Array({K}, 1 / static_cast<double>(K));
  Array initial = checked("initial", given, {K}, reason);
  const double* least = std::min_element(given.begin(), given.end());
  if (*least < 0) {
    Status::invalid("initial must hold probabilities, but initial[%td] is negative: %g",
                    least - given.begin(), *least)
        .raise();
  }
  const double total = std::accumulate(given.begin(), given.end(), 0.0);
  if (std::abs(total - 1) > 1e-5) {
    Status::invalid("initial must sum to one, but sums to %.9g", total).raise();
  }
  return initial;
}

}  // namespace

Parameters::Parameters(const SwitchingParameters& given) {
  if (given.means.shape.rank() != 2 || given.means.size() == 0) {
    Status::invalid("means must have shape (states, features), with at least one of each, got %s",
                    given.means.shape.text().c_str())
        .raise();
  }
  const Index K = states = given.means.shape[0], D = features = given.means.shape[1];
  const std::string reason =
      "to match the " + counted(K, "state") + " and " + counted(D, "feature") + " of means";
  means = checked("means", given.means, {K, D}, reason);
  covs = checked("covs", given.covs, {K, D, D}, reason);
  response = checked_response(given.response, D);
  noise_cov = checked("noise_cov", given.noise_cov, {D, D}, reason);
  transition_logits = checked_logits(given.transition_logits, K, reason);
  const ArrayView& weights = given.stimulus_weights;
  stimuli = weights.shape.rank() == 3 ? weights.shape[0] : weights.given();
  if (weights.given()) {
    stimulus_weights =
        checked("stimulus_weights", weights, {stimuli, K, K}, reason + ", with stimuli first");
  }
  initial = checked_initial(given.initial, K, reason);

  for (Index k = 0; k < K; ++k) {
    cov_roots.push_back(
        semidefinite_root(element_name("covs", {K}, k), columns(covs.data() + k * D * D, D, D)));
  }
  noise_root = definite_root("noise_cov", columns(noise_cov.data(), D, D));
}

void Parameters::check(const Run& run, const std::string& suffix) const {
  const std::string name = "y" + suffix;
  const Shape& shape = run.y.shape;
  if (shape.rank() != 2 || shape[0] == 0) {
    Status::invalid("%s must have shape (frames, %td), with at least one frame, got %s",
                    name.c_str(), features, shape.text().c_str())
        .raise();
  }
  if (shape[1] != features) {
    Status::invalid("%s has %s and %s, but the model has %s: frames go in rows", name.c_str(),
                    counted(shape[0], "row").c_str(), counted(shape[1], "column").c_str(),
                    counted(features, "feature").c_str())
        .raise();
  }
  require_finite(name.c_str(), run.y);
  check_stimulus(run.stimulus, shape[0], suffix);
}

void Parameters::check_stimulus(const ArrayView& stimulus, Index frames,
                                const std::string& suffix) const {
  const std::string name = "stimulus" + suffix;
  if (stimuli == 0) {
    if (stimulus.size() == 0) return;
    Status::invalid("%s was given, but the model has no stimulus_weights", name.c_str()).raise();
  }
  require_shape(name.c_str(), stimulus, {frames, stimuli},
                "to match the " + counted(frames, "frame") + " and the model's stimulus_weights");
  require_finite(name.c_str(), stimulus);
}

void check(const InferenceSettings& settings) {
  if (settings.max_iter < 1) {
    Status::invalid("max_iter must be at least 1, got %td", settings.max_iter).raise();
  }
  if (!(settings.tol >= 0))
    Status::invalid("tol must be zero or more, got %g", settings.tol).raise();
}

}  // namespace gaussprop::switching
