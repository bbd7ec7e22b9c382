#include "gaussprop/gp_record.hpp"

#include <algorithm>
#include <cmath>

#include "base/checks.hpp"
#include "gp/online.hpp"

namespace gaussprop {
namespace {

constexpr const char *kFixed = "gaussian_process", *kOnline = "online_gaussian_process";

/// Far past what any memory holds, and small enough that its square does not overflow an Index.
constexpr double kLargestCapacity = 1e9;

/// In the order of their codes in the file.
constexpr GpKind kKinds[] = {GpKind::exact, GpKind::mean_only, GpKind::variational, GpKind::fitc};

/// Calls use(name, field, required) for each field.
template <class Fields, class Use>
void for_each_field(Fields& fields, Use use) {
  use("inputs", fields.inputs, true);
  use("targets", fields.targets, true);
  use("lengthscales", fields.lengthscales, true);
  use("signal_std", fields.signal_std, true);
  use("noise_std", fields.noise_std, true);
  use("prior_mean", fields.prior_mean, true);
  use("extra_noise_var", fields.extra_noise_var, false);
  use("inducing_inputs", fields.inducing_inputs, false);
  use("inducing_noise_var", fields.inducing_noise_var, false);
}

Record record_of(const char* kind, const GaussianProcess& model) {
  Record record{kind, {}};
  record.set_names(model.names());
  for_each_field(model.parameters(), [&](const char* name, const Array& array, bool) {
    if (!array.values.empty()) record.arrays[name] = array;
  });
  return record;
}

GpArguments arguments_in(const Record& record) {
  GpArguments arguments;
  for_each_field(arguments, [&](const char* name, ArrayView& view, bool required) {
    view = required ? ArrayView(record.get(name)) : record.find(name);
  });
  return arguments;
}

const Array& get_checked(const Record& record, const char* name, const Shape& shape) {
  const Array& array = record.get(name);
  require_shape(name, array, shape, "in this saved model");
  require_finite(name, array);
  return array;
}

Index get_integer(const Record& record, const char* name, double most) {
  const double value = get_checked(record, name, {})[0];
  if (value < 0 || value > most || value != std::floor(value)) {
    refuse("%s must be an integer from 0 to %g, got %g", name, most, value);
  }
  return static_cast<Index>(value);
}

/// The file holds a lower triangle row by row.
Index packed(Index row, Index col = 0) { return row * (row + 1) / 2 + col; }

/// Each output's lower triangle, from entry(output, row, col).
template <class Entry>
Array pack(Index E, Index n, Entry entry) {
  Array result({E, packed(n)});
  double* out = result.data();
  for (Index e = 0; e < E; ++e) {
    for (Index row = 0; row < n; ++row) {
      for (Index col = 0; col <= row; ++col) *out++ = entry(e, row, col);
    }
  }
  return result;
}

void add_caches(const gp::Model& model, Record& record) {
  const Index n = model.parameters.inputs.shape[0], E = model.E;
  Array& beta = record.arrays["beta"] = Array({E, n});
  for (Index e = 0; e < E; ++e) std::copy_n(model.outputs[e].beta.data(), n, &beta[e * n]);
  record.arrays["log_likelihood"] = model.log_likelihood;
  record.arrays["factor"] = pack(
      E, n, [&](Index e, Index row, Index col) { return model.outputs[e].factor.entry(row, col); });
  record.arrays["pair_weights"] = pack(E, n, [&](Index e, Index row, Index col) {
    return model.outputs[e].pair_weights.entry(row, col);
  });
}

GaussianProcess restore_with_caches(const Record& record) {
  const auto model =
      gp::start_model(gp::checked(arguments_in(record), GpKind::exact), GpKind::exact);
  const Index n = model->parameters.inputs.shape[0], E = model->E;
  const Array &beta = get_checked(record, "beta", {E, n}),
              &factor = get_checked(record, "factor", {E, packed(n)}),
              &weights = get_checked(record, "pair_weights", {E, packed(n)});
  model->log_likelihood = get_checked(record, "log_likelihood", {E});
  model->updated = true;
  gp::use_inputs_as_points(*model);
  for (Index e = 0; e < E; ++e) {
    gp::Output& output = model->outputs[e];
    std::copy_n(beta.data() + e * n, n, output.beta.data());
    gp::measure_mean(*model, e);
    output.factor.set_rows(n, factor.data() + e * packed(n), gp::Triangle::Form::factor);
    output.pair_weights.set_rows(n, weights.data() + e * packed(n), gp::Triangle::Form::weights);
  }
  return GaussianProcess(model);
}

}  // namespace

Record to_record(const GaussianProcess& model) {
  Record record = record_of(kFixed, model);
  const auto code = std::find(std::begin(kKinds), std::end(kKinds), model.kind()) - kKinds;
  record.arrays["posterior"] = Array(Shape{}, static_cast<double>(code));
  if (model.model().updated) add_caches(model.model(), record);
  return record;
}

GaussianProcess restore_gaussian_process(const Record& record) {
  record.require_kind(kFixed);
  const GpKind kind = kKinds[get_integer(record, "posterior", std::size(kKinds) - 1)];
  const bool cached = kind == GpKind::exact && record.find("beta").given();
  return (cached ? restore_with_caches(record) : GaussianProcess(arguments_in(record), kind))
      .with_names(record.names());
}

Record to_record(const OnlineGaussianProcess& model) {
  Record record = record_of(kOnline, model.current());
  const Index n = model.size(), E = model.current().outputs();
  const auto& states = model.window().states();
  record.arrays["capacity"] = Array(Shape{}, static_cast<double>(model.capacity()));
  record.arrays["cholesky"] =
      pack(E, n, [&](Index e, Index row, Index col) { return states[e].factor(row, col); });
  record.arrays["inverse"] =
      pack(E, n, [&](Index e, Index row, Index col) { return states[e].inverse(row, col); });
  return record;
}

OnlineGaussianProcess restore_online_gaussian_process(const Record& record) {
  record.require_kind(kOnline);
  GpParameters parameters = gp::checked(arguments_in(record), GpKind::exact);
  const Index n = parameters.inputs.shape[0], E = parameters.targets.shape[1];
  const Array &factor = get_checked(record, "cholesky", {E, packed(n)}),
              &inverse = get_checked(record, "inverse", {E, packed(n)});
  auto window = std::make_unique<gp::Window>(
      std::move(parameters), get_integer(record, "capacity", kLargestCapacity),
      [&](const gp::Model&, Index e, gp::Window::State& state) {
        for (Index row = 0; row < n; ++row) {
          for (Index col = 0; col <= row; ++col) {
            state.factor(row, col) = factor[e * packed(n) + packed(row, col)];
            state.inverse(row, col) = inverse[e * packed(n) + packed(row, col)];
          }
        }
      });
  return OnlineGaussianProcess(std::move(window), record.names());
}

}  // namespace gaussprop
