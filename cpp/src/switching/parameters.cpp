#include "switching/parameters.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/checks.hpp"
#include "platform/parallel.hpp"
#include "switching/covariance.hpp"
#include "switching/stack.hpp"
#include "switching/whitening.hpp"

namespace gaussprop::switching {
namespace {

/// Admits probabilities that were kept in single precision.
constexpr double kSumTolerance = 1e-5;
constexpr const char* kFewerFeatures = "reduce them to components, as fit_preparation does";

/// Refuses an array that holds an infinity.
bool has_nan(const std::string& name, const ArrayView& array) {
  const auto values = columns(array.data, 1, array.size());
  if (std::isfinite(values.sum())) return false;
  require_each(name.c_str(), array, "finite or NaN", [](double x) { return !std::isinf(x); });
  return values.hasNaN();
}

Index leading_length(const ArrayView& array) { return array.shape.rank() > 0 ? array.shape[0] : 0; }

void require_at_most(const std::string& name, Index count, const char* noun, Index limit,
                     const char* way_out) {
  if (count <= limit) return;
  refuse("%s has %s, but the limit is %td: %s", name.c_str(), counted(count, noun).c_str(), limit,
         way_out);
}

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
    refuse(
        "response must have shape (L,), (L, %td) or (L, %td, %td) for L >= 1 lags, to match the %s "
        "of means, got %s",
        D, D, D, counted(D, "feature").c_str(), shape.text().c_str());
  }
  require_at_most("response", L, "lag", SwitchingLimits::lags, "shorten it, or use longer frames");
  require_finite("response", response);
  if (std::all_of(response.begin(), response.end(), [](double h) { return h == 0; })) {
    refuse("response is zero everywhere, so the data would say nothing");
  }
  return Array(response);
}

Array checked_logits(const ArrayView& logits, Index K, const std::string& reason) {
  require_shape("transition_logits", logits, {K, K}, reason);
  require_each("transition_logits", logits, "finite or -inf",
               [](double x) { return x < INFINITY; });
  for (Index i = 0; i < K; ++i) {
    if (columns(logits.data, K, K).col(i).maxCoeff() > -INFINITY) continue;
    refuse("transition_logits must allow a transition from state %td, but its row is all -inf", i);
  }
  return Array(logits);
}

Array checked_initial(const ArrayView& given, Index K, const std::string& reason) {
  if (!given.given()) return Array({K}, 1 / static_cast<double>(K));
  Array initial = checked("initial", given, {K}, reason);
  const double* least = std::min_element(given.begin(), given.end());
  if (*least < 0) {
    refuse("initial must hold probabilities, but initial[%td] is negative: %g",
           least - given.begin(), *least);
  }
  const double total = std::accumulate(given.begin(), given.end(), 0.0);
  if (std::abs(total - 1) > kSumTolerance) {
    refuse("initial must sum to one, but sums to %.9g", total);
  }
  return initial;
}

}  // namespace

Parameters::Parameters(const SwitchingParameters& given) {
  if (given.means.shape.rank() != 2 || given.means.size() == 0) {
    refuse("means must have shape (states, features), with at least one of each, got %s",
           given.means.shape.text().c_str());
  }
  const Index K = states = given.means.shape[0], D = features = given.means.shape[1];
  require_at_most("means", K, "state", SwitchingLimits::states, "use fewer");
  require_at_most("means", D, "feature", SwitchingLimits::features, kFewerFeatures);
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
  baseline = given.baseline.given() ? checked("baseline", given.baseline, {D}, reason) : Array({D});
  if (const ArrayView& typical = given.typical_stimuli; typical.given()) {
    typical_stimuli =
        checked("typical_stimuli", typical, {std::max<Index>(leading_length(typical), 1), stimuli},
                "to match stimulus_weights");
  }
  if (const ArrayView& correlations = given.noise_autocorrelation; correlations.size() > 0) {
    const Index p = correlations.size();
    require_at_most("noise_autocorrelation", p, "lag", SwitchingLimits::noise_order, "shorten it");
    noise_autocorrelation = checked("noise_autocorrelation", correlations, {p}, "for lags 1 to p");
    check_autocorrelation(noise_autocorrelation);
  }

  for (Index k = 0; k < K; ++k) {
    cov_roots.push_back(checked_root(element_name("covs", {K}, k),
                                     columns(covs.data() + k * D * D, D, D), Rank::any));
  }
  noise_root = checked_root("noise_cov", columns(noise_cov.data(), D, D), Rank::full);
}

void Parameters::check(const Run& run, const std::string& suffix) const {
  check_frames("y" + suffix, run.y, features);
  check_stimulus(run.stimulus, run.y.shape[0], suffix);
}

void Parameters::check_stimulus(const ArrayView& stimulus, Index frames,
                                const std::string& suffix) const {
  switching::check_stimulus("stimulus" + suffix, stimulus, frames, stimuli,
                            !typical_stimuli.values.empty());
}

void check_frames(const std::string& name, const ArrayView& y, Index features) {
  const Shape& shape = y.shape;
  if (shape.rank() != 2 || shape[0] == 0) {
    refuse("%s must have shape (frames, %td), with at least one frame, got %s", name.c_str(),
           features, shape.text().c_str());
  }
  if (shape[1] != features) {
    refuse("%s has %s and %s, but the model has %s: frames go in rows", name.c_str(),
           counted(shape[0], "row").c_str(), counted(shape[1], "column").c_str(),
           counted(features, "feature").c_str());
  }
  require_at_most(name, shape[0], "frame", SwitchingLimits::frames, "split it into shorter runs");
  if (!has_nan(name, y)) return;
  for (Index t = 0; t < shape[0]; ++t) {
    Index d = 0;
    const auto missing = Vector::Map(y.data + t * features, features).array().isNaN();
    if (missing.cast<int>().maxCoeff(&d) == 0 || missing.all()) continue;
    refuse(
        "%s[%td, %td] is NaN, but other features of that frame are not: a missing frame must be "
        "NaN throughout",
        name.c_str(), t, d);
  }
}

void check_stimulus(const std::string& name, const ArrayView& stimulus, Index frames, Index stimuli,
                    bool may_be_unknown) {
  if (stimuli == 0) {
    if (stimulus.size() == 0) return;
    refuse("%s was given, but the model has no stimulus_weights", name.c_str());
  }
  require_shape(name.c_str(), stimulus, {frames, stimuli},
                "to match the " + counted(frames, "frame") + " and the model's stimulus_weights");
  if (has_nan(name, stimulus) && !may_be_unknown) {
    refuse("%s holds NaN, but the model has no typical_stimuli to stand for the unknown",
           name.c_str());
  }
}

void check(const InferenceSettings& settings) {
  if (settings.max_iter < 1) refuse("max_iter must be at least 1, got %td", settings.max_iter);
  if (settings.tol && !(*settings.tol >= 0)) {
    refuse("tol must be zero or more, got %g", *settings.tol);
  }
}

int usable_threads(int request) {
  return request > 0 ? std::min(request, max_threads()) : max_threads();
}

Observed find_observed(const ArrayView& y) {
  Observed observed(y.shape[0]);
  for (Index t = 0; t < y.shape[0]; ++t) observed[t] = !std::isnan(y.data[t * y.shape[1]]);
  return observed;
}

}  // namespace gaussprop::switching
