// Checks of what defines a model, and of the memory that it would take.
#include <string>

#include "base/checks.hpp"
#include "gaussprop/gp_likelihood.hpp"
#include "gp/model.hpp"

namespace gaussprop {
namespace {

/// The columns of a table with a row for each point.
Index columns(const char* name, const ArrayView& table, const char* symbol, Index most) {
  const Shape& shape = table.shape;
  if (shape.rank() < 1 || shape.rank() > 2 || shape.size() == 0) {
    refuse("%s must have shape (n, %s), with at least one row and column, got %s", name, symbol,
           shape.text().c_str());
  }
  const Index count = shape.rank() == 1 ? 1 : shape[1];
  if (count > most) {
    refuse("%s may have at most %td columns, got shape %s: points go in rows", name, most,
           shape.text().c_str());
  }
  return count;
}

}  // namespace

void gp::require_scale(const char* name, const ArrayView& scales) {
  require_positive(name, scales);
  for (const double& scale : scales) {
    if (scale >= 1e-100 && scale <= 1e100) continue;
    refuse("%s must lie between 1e-100 and 1e100, but %s is %g", name,
           element_name(name, scales.shape, &scale - scales.data).c_str(), scale);
  }
}

Shape check_gp_data(const ArrayView& inputs, const ArrayView& targets) {
  const Index D = columns("inputs", inputs, "D", GaussianProcess::kMaxInputs);
  const Index E = columns("targets", targets, "E", GaussianProcess::kMaxOutputs);
  if (targets.shape[0] != inputs.shape[0]) {
    refuse(
        "inputs and targets must have one row for each point, got shapes %s and %s: points go in "
        "rows",
        inputs.shape.text().c_str(), targets.shape.text().c_str());
  }
  require_finite("inputs", inputs);
  require_finite("targets", targets);
  return {inputs.shape[0], D, E};
}

Array checked_inducing_inputs(const ArrayView& inducing, Index D, Index E) {
  const Shape& given = inducing.shape;
  const Shape shape = given.rank() == 1 && D == 1 ? Shape{given[0], 1} : given;
  const bool fits = shape.rank() == 2 || (shape.rank() == 3 && shape[0] == E);
  if (!fits || shape[shape.rank() - 1] != D || shape.size() == 0) {
    refuse(
        "inducing_inputs must have shape (m, %td), or (%td, m, %td) for a set per output, with at "
        "least one point, got %s",
        D, E, D, inducing.given() ? given.text().c_str() : "nothing");
  }
  require_finite("inducing_inputs", inducing);
  return Array(ArrayView{inducing.data, shape});
}

void require_exact_memory(Index points, Index outputs, int threads) {
  require_memory(8.0 * points * points * (outputs + threads),
                 "a model of " + counted(points, "point"),
                 "use fewer points, or a sparse model (n_inducing)");
}

void require_sparse_memory(Index inducing_points, Index outputs, int threads) {
  require_memory(8.0 * inducing_points * inducing_points * (1.5 * outputs + 7.0 * threads),
                 "a model of " + counted(inducing_points, "inducing point"), "use fewer");
}

GpParameters gp::checked(const GpArguments& arguments, GpKind kind) {
  const Shape sizes = check_gp_data(arguments.inputs, arguments.targets);
  const Index n = sizes[0], D = sizes[1], E = sizes[2];
  require_scale("lengthscales", arguments.lengthscales);
  require_scale("signal_std", arguments.signal_std);
  require_scale("noise_std", arguments.noise_std);
  require_finite("prior_mean", arguments.prior_mean);
  require_non_negative("extra_noise_var", arguments.extra_noise_var);

  const std::string outputs = "for " + counted(E, "output");
  GpParameters result;
  result.lengthscales = broadcast("lengthscales", arguments.lengthscales, {E, D},
                                  outputs + " and " + counted(D, "input"));
  result.signal_std = broadcast("signal_std", arguments.signal_std, {E}, outputs);
  result.noise_std = broadcast("noise_std", arguments.noise_std, {E}, outputs);
  result.prior_mean = arguments.prior_mean.given()
                          ? broadcast("prior_mean", arguments.prior_mean, {E}, outputs)
                          : Array(Shape{E});
  if (arguments.extra_noise_var.given()) {
    result.extra_noise_var =
        broadcast("extra_noise_var", arguments.extra_noise_var, {n, E}, "to match targets");
  }
  if (is_sparse(kind)) {
    result.inducing_inputs = checked_inducing_inputs(arguments.inducing_inputs, D, E);
    if (arguments.inducing_noise_var.given()) {
      require_non_negative("inducing_noise_var", arguments.inducing_noise_var);
      result.inducing_noise_var =
          broadcast("inducing_noise_var", arguments.inducing_noise_var, {E}, outputs);
    } else {
      result.inducing_noise_var = result.signal_std;
      for (double& value : result.inducing_noise_var.values) value *= value * kInducingNoise;
    }
  } else if (arguments.inducing_inputs.given()) {
    refuse("inducing_inputs needs a sparse kind of model: variational or fitc");
  } else if (arguments.inducing_noise_var.given()) {
    refuse("inducing_noise_var is for a sparse model: give inducing_inputs too");
  }
  result.inputs = Array(ArrayView{arguments.inputs.data, {n, D}});
  result.targets = Array(ArrayView{arguments.targets.data, {n, E}});
  return result;
}

}  // namespace gaussprop
