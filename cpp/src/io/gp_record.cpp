#include "gaussprop/gp_record.hpp"

#include <algorithm>
#include <cmath>

#include "gp/online.hpp"
#include "io/state_record.hpp"

namespace gaussprop {
namespace {

constexpr const char *kFixed = "gaussian_process", *kOnline = "online_gaussian_process";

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

/// Calls use(name, triangle, form) for each triangle that this kind of model has.
template <class Use>
void for_each_triangle(GpKind kind, Use use) {
  using Form = gp::Triangle::Form;
  use("factor", &gp::Output::factor, Form::factor);
  use("pair_weights", &gp::Output::pair_weights, Form::weights);
  if (gp::is_sparse(kind)) use("correction", &gp::Output::correction, Form::factor);
}

void add_caches(const gp::Model& model, Record& record) {
  const Index n = model.filled, E = model.E;
  Array& beta = record.arrays["beta"] = Array({E, n});
  for (Index e = 0; e < E; ++e) std::copy_n(model.outputs[e].beta.data(), n, &beta[e * n]);
  for_each_triangle(model.kind, [&](const char* name, auto triangle, auto) {
    record.arrays[name] = pack(E, n, [&](Index e, Index row, Index col) {
      return (model.outputs[e].*triangle).entry(row, col);
    });
  });
  if (!gp::is_sparse(model.kind)) {
    record.arrays["log_likelihood"] = model.log_likelihood;
    return;
  }
  Array& norms = record.arrays["squared_norm"] = Array(Shape{E});
  Array& traces = record.arrays["inverse_trace"] = Array(Shape{E});
  for (Index e = 0; e < E; ++e) {
    norms[e] = model.outputs[e].squared_norm;
    traces[e] = model.outputs[e].inverse_trace;
  }
}

GaussianProcess restore_with_caches(const Record& record, GpKind kind) {
  const auto model = gp::start_model(gp::checked(arguments_in(record), kind), kind);
  const bool sparse = gp::is_sparse(kind);
  sparse ? gp::use_inducing_inputs_as_points(*model) : gp::use_inputs_as_points(*model);
  const Index n = model->filled, E = model->E;
  const Array& beta = get_checked(record, "beta", {E, n});
  model->updated = true;
  model->log_likelihood = sparse ? Array(Shape{E}, std::numeric_limits<double>::quiet_NaN())
                                 : get_checked(record, "log_likelihood", {E});
  for_each_triangle(kind, [&](const char* name, auto triangle, auto form) {
    const Array& rows = get_checked(record, name, {E, packed(n)});
    for (Index e = 0; e < E; ++e) {
      (model->outputs[e].*triangle).set_rows(n, rows.data() + e * packed(n), form);
    }
  });
  for (Index e = 0; e < E; ++e) {
    gp::Output& output = model->outputs[e];
    std::copy_n(beta.data() + e * n, n, output.beta.data());
    if (sparse) {
      output.squared_norm = get_checked(record, "squared_norm", {E})[e];
      output.inverse_trace = get_checked(record, "inverse_trace", {E})[e];
      output.beta_squared = output.beta.head(n).squaredNorm();
    } else {
      gp::measure_mean(*model, e);
    }
  }
  return GaussianProcess(model);
}

}  // namespace

Record to_record(const GaussianProcess& model) {
  if (model.model().is_online()) return to_record(gp::snapshot_of(model));
  Record record = record_of(kFixed, model);
  const auto code = std::find(std::begin(kKinds), std::end(kKinds), model.kind()) - kKinds;
  record.arrays["posterior"] = Array(Shape{}, static_cast<double>(code));
  if (model.model().updated) add_caches(model.model(), record);
  return record;
}

GaussianProcess restore_gaussian_process(const Record& record) {
  record.require_kind(kFixed);
  const GpKind kind = kKinds[get_integer(record, "posterior", std::size(kKinds) - 1)];
  const bool cached = kind != GpKind::mean_only && record.find("beta").given();
  return (cached ? restore_with_caches(record, kind) : GaussianProcess(arguments_in(record), kind))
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
  if (auto& screening = model.window().screening()) screening->visit_state(state_writer(record));
  return record;
}

OnlineGaussianProcess restore_online_gaussian_process(const Record& record) {
  record.require_kind(kOnline);
  GpParameters parameters = gp::checked(arguments_in(record), GpKind::exact);
  const Index n = parameters.inputs.shape[0], E = parameters.targets.shape[1];
  const Array &factor = get_checked(record, "cholesky", {E, packed(n)}),
              &inverse = get_checked(record, "inverse", {E, packed(n)});
  auto window = std::make_unique<gp::Window>(
      std::move(parameters), get_integer(record, "capacity", kLargestSavedCapacity),
      record.find("cumulative_sums").given() ? Keep::informative : Keep::newest,
      [&](const gp::Model&, Index e, gp::Window::State& state) {
        for (Index row = 0; row < n; ++row) {
          for (Index col = 0; col <= row; ++col) {
            state.factor(row, col) = factor[e * packed(n) + packed(row, col)];
            state.inverse(row, col) = inverse[e * packed(n) + packed(row, col)];
          }
        }
      });
  if (auto& screening = window->screening()) screening->visit_state(state_reader(record));
  return OnlineGaussianProcess(std::move(window), record.names());
}

}  // namespace gaussprop
