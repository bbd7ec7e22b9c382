#include "base/checks.hpp"
#include "gaussprop/physics.hpp"
#include "pieces/covariance.hpp"

namespace gaussprop::pieces {
namespace {

using Indices = std::vector<Index>;

Array distinct_indices(const char* name, const Indices& indices, Index count) {
  Array array = checked_indices(name, indices, count);
  std::vector<bool> seen(count);
  for (Index index : indices) {
    if (seen[index]) Status::invalid("%s must not repeat, but %td does", name, index).raise();
    seen[index] = true;
  }
  return array;
}

Index place_of(Index value, const Indices& among) {
  return std::find(among.begin(), among.end(), value) - among.begin();
}

/// The process and the linear part, as a function of all D inputs.
Piece learned_part(const Piece& process, const Indices& angles, const Indices& features,
                   const ArrayView& matrix, Index D) {
  const Index count = static_cast<Index>(features.size());
  Indices seen_angles;
  for (Index angle : angles) {
    if (place_of(angle, features) < count) seen_angles.push_back(place_of(angle, features));
  }
  if (process.inputs() != count + static_cast<Index>(seen_angles.size())) {
    Status::invalid("gp must take the %s, with a sine and a cosine for each angle, but it is %s",
                    counted(count, "feature").c_str(), describe(process).c_str())
        .raise();
  }
  std::vector<Piece> parts;
  if (features != range(0, D)) parts.push_back(pieces::select(D, features));
  if (!seen_angles.empty()) parts.push_back(angle_features(count, seen_angles));
  if (matrix.given()) {
    require_shape("linear", matrix, {process.outputs(), process.inputs()}, "to match gp");
  }
  parts.push_back(matrix.given() ? sum({linear(matrix), process}) : process);
  const Piece whole = parts.size() == 1 ? parts[0] : chain(parts);
  const std::vector<InputScale>& seen = process.node().input_scales;
  if (seen.empty() || parts.size() == 1) return whole;
  // The other features reach the process first, in order. An angle's unit is the radian.
  std::vector<InputScale> scales(D);
  auto next = seen.begin();
  for (Index d : features) {
    if (std::find(angles.begin(), angles.end(), d) == angles.end()) scales[d] = *next++;
  }
  return with_input_scales(whole, std::move(scales));
}

/// Noise with these standard deviations (E,) and correlations, whatever the `inputs`.
Piece correlated_noise(Index inputs, const Array& deviations, const ArrayView& correlation) {
  const Index E = deviations.shape[0];
  require_shape("noise_correlation", correlation, {E, E}, "to match the states");
  require_finite("noise_correlation", correlation);
  Covariance covariance(E);
  Vector checked(gaussian_size(E));
  if (!ConstRows(correlation.data, E, E).diagonal().isOnes() ||
      !covariance.check(Vector::Zero(E).eval().data(), correlation.data, checked.data()).ok()) {
    refuse("noise_correlation must be symmetric and positive semi-definite, with a diagonal of 1");
  }
  const auto factor = covariance.factor(checked.data() + E);
  Array root(Shape{E, factor.cols()});
  Rows(root.data(), E, factor.cols()) = ConstValues(deviations.data(), E).asDiagonal() * factor;
  return chain({linear(Array(Shape{factor.cols(), inputs}), {}, scalar(1)), linear(root)});
}

}  // namespace

Piece dynamics(const Piece& process, const Indices& angles, const std::optional<Piece>& known,
               std::optional<double> dt, const DynamicsOptions& options) {
  Index D = process.inputs() - static_cast<Index>(angles.size()), E = process.outputs();
  if (options.features) D = known ? known->inputs() : 0;
  if (options.outputs) E = known ? known->outputs() : 0;
  D = options.inputs.value_or(D);
  E = options.states.value_or(E);
  if ((options.features && !D) || (options.outputs && !E)) {
    Status::invalid("with features or outputs, give known or the numbers of states and controls")
        .raise();
  }
  require_width("the states", E);
  Recipe recipe{"dynamics", {{"angles", distinct_indices("angles", angles, E)}}, {process}};
  if (D < E) {
    Status::invalid("gp must take the state, with a sine and a cosine for each angle, but it is %s",
                    describe(process).c_str())
        .raise();
  }
  require_width("the states and controls", D);
  auto& arrays = recipe.arrays;
  if (dt) require_positive("dt", arrays["dt"] = scalar(*dt));
  if (options.features) {
    arrays["features"] = distinct_indices("features", *options.features, D);
    arrays["inputs"] = scalar(D);
  }
  if (options.outputs) {
    arrays["outputs"] = distinct_indices("outputs", *options.outputs, E);
    arrays["states"] = scalar(E);
  }
  const auto keep_deviations = [&](const char* name, const ArrayView& given) {
    if (!given.given()) return;
    require_non_negative(name, given);
    arrays[name] = broadcast(name, given, {E}, "for the " + counted(E, "state"));
  };
  keep_deviations("noise_std", options.noise_std);
  keep_deviations("measurement_std", options.measurement_std);

  Piece whole =
      learned_part(process, angles, options.features.value_or(range(0, D)), options.linear, D);
  if (options.linear.given()) arrays["linear"] = Array(options.linear);
  const Indices outputs = options.outputs.value_or(range(0, E));
  const Index corrected = static_cast<Index>(outputs.size());
  if (corrected != process.outputs()) {
    Status::invalid("gp must give the change of %s, but it is %s",
                    counted(corrected, "state").c_str(), describe(process).c_str())
        .raise();
  }
  const bool correlated = options.noise_correlation.given();
  const ArrayView independent = correlated ? ArrayView{} : options.noise_std;
  if (outputs != range(0, E) || independent.given()) {
    Array placement(Shape{E, corrected});
    for (Index k = 0; k < corrected; ++k) placement[outputs[k] * corrected + k] = 1;
    whole = chain({whole, linear(placement, {}, independent)});
  }
  if (correlated) {
    if (!options.noise_std.given()) refuse("noise_correlation needs noise_std");
    whole = sum({whole, correlated_noise(D, arrays["noise_std"], options.noise_correlation)});
    arrays["noise_correlation"] = Array(options.noise_correlation);
  }
  if (!known) return rename(whole, std::move(recipe));
  recipe.parts.push_back(*known);
  return rename(sum({whole, *known}), std::move(recipe));
}

Piece dynamics(const Piece& process, const Indices& angles, const std::optional<Piece>& known,
               std::optional<double> dt) {
  return dynamics(process, angles, known, dt, {});
}

}  // namespace gaussprop::pieces
