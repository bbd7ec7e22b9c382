#include "compat/gp_arguments.hpp"

#include <cmath>
#include <stdexcept>

#include "base/checks.hpp"
#include "compat/model_cache.hpp"
#include "compat/shapes.hpp"

namespace gaussprop::compat {
namespace {

/// What gp1 adds to the diagonal of the inducing points' kernel matrix.
constexpr double kInducingNoiseVar = 1e-6;

/// (n, D). A vector is a column for one input, and a single point otherwise.
Shape input_shape(const char* name, const ArrayView& inputs, const ArrayView& m) {
  if (inputs.shape.rank() > 2 || inputs.size() == 0) {
    refuse("%s must be an n by D matrix, got shape %s", name, inputs.shape.text().c_str());
  }
  if (inputs.shape.rank() == 2) return inputs.shape;
  return m.size() == 1 ? Shape{inputs.size(), 1} : Shape{1, inputs.size()};
}

/// `induce`, which is np x D x (1 or E), as (E, np, D).
Array inducing_inputs(const ArrayView& induce, Index D, Index E) {
  const Shape& shape = induce.shape;
  // Two axes are (np, D) unless an axis of length one went missing from before E.
  const bool each = shape.rank() == 3 ? shape[2] > 1
                                      : shape.rank() == 2 && shape[1] == E && shape[1] != D &&
                                            (D == 1 || shape[0] == D);
  const Index sets = each ? E : 1, points = std::max<Index>(induce.size() / (D * sets), 1);
  const ArrayView full =
      restore_axes("gpmodel.induce", induce, {points, D, sets},
                   "for " + counted(D, "input") + " and " + counted(E, "output"));
  return broadcast("gpmodel.induce", permute_axes(full, {2, 0, 1}), {E, points, D}, "");
}

}  // namespace

GaussianProcess read_model(const GpNames& names, const GpModel& given, GpKind kind,
                           const ArrayView& m) {
  const Shape sizes = input_shape(names.inputs, given.inputs, m);
  const Index n = sizes[0], D = sizes[1];
  const Index E = given.targets.shape.rank() == 2 ? given.targets.shape[1]
                                                  : std::max<Index>(given.targets.size() / n, 1);
  const std::string rows = std::string("to match the rows of ") + names.inputs;
  GpArguments arguments;
  arguments.inputs = {given.inputs.data, sizes};
  arguments.targets = restore_axes(names.targets, given.targets, {n, E}, rows);
  if (given.nigp.size() > 0) {
    arguments.extra_noise_var = restore_axes("gpmodel.nigp", given.nigp, {n, E}, rows);
  }

  // A vector holds each output's values in turn, as MATLAB stores the matrix.
  const Shape& shape = given.hyp.shape;
  const bool flat = given.hyp.size() == E * (D + 2) &&
                    (shape.rank() == 1 || (shape.rank() == 2 && (shape[0] == 1 || shape[1] == 1)));
  if (!flat) {
    require_shape(names.hyp, given.hyp, {D + 2, E},
                  "or be a vector of as many values, for " + counted(D, "input") + " and " +
                      counted(E, "output"));
  }
  require_finite(names.hyp, given.hyp);
  Array lengthscales(Shape{E, D}), signal_std(Shape{E}), noise_std(Shape{E});
  for (Index e = 0; e < E; ++e) {
    const auto scale = [&](Index k) {
      return std::exp(given.hyp.data[flat ? e * (D + 2) + k : k * E + e]);
    };
    for (Index d = 0; d < D; ++d) lengthscales[e * D + d] = scale(d);
    signal_std[e] = scale(D);
    noise_std[e] = scale(D + 1);
  }
  arguments.lengthscales = lengthscales;
  arguments.signal_std = signal_std;
  arguments.noise_std = noise_std;

  Array inducing, ridge;
  if (kind == GpKind::fitc) {
    arguments.inducing_inputs = inducing = inducing_inputs(given.induce, D, E);
    arguments.inducing_noise_var = ridge = Array(Shape{E}, kInducingNoiseVar);
  }

  try {
    return cached_model(arguments, kind);
  } catch (const std::invalid_argument& error) {
    // Only now is it worth a second pass over the data, to blame an argument by its own name.
    require_finite(names.inputs, given.inputs);
    require_finite(names.targets, given.targets);
    require_finite("gpmodel.induce", given.induce);
    require_non_negative("gpmodel.nigp", given.nigp);
    throw std::invalid_argument(std::string(names.hyp) +
                                ", the logs of (lengthscales, signal_std, noise_std), gives no "
                                "valid model: " +
                                error.what());
  }
}

}  // namespace gaussprop::compat
