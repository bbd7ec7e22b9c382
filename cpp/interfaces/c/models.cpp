#include "boundary.hpp"
#include "gaussprop/gp_record.hpp"
#include "gaussprop/piece_record.hpp"

using namespace gaussprop;

namespace {

template <class Cost>
gaussprop_status create_cost(Cost cost, size_t D, const double* target, const double* weights,
                             gaussprop_model** model, gaussprop_error* error) {
  return c::create(model, {{"target", target}, {"weights", weights}}, error, [&] {
    const Index inputs = c::count("D", D);
    return cost({target, {inputs}}, {weights, {inputs, inputs}});
  });
}

}  // namespace

gaussprop_status gaussprop_model_load(const char* path, gaussprop_model** model,
                                      gaussprop_error* error) {
  return c::create(model, {{"path", path}}, error, [&]() -> Piece {
    const Record record = load(path);
    if (record.kind == "online_dynamics") return restore_online_dynamics(record).snapshot();
    if (record.kind != "online_gaussian_process") return restore_piece(record);
    return restore_online_gaussian_process(record).snapshot();
  });
}

gaussprop_status gaussprop_model_save(const gaussprop_model* model, const char* path,
                                      gaussprop_error* error) {
  return c::run({{"model", model}, {"path", path}}, error, [&] {
    save(to_record(model->piece), path);
    return Status();
  });
}

gaussprop_status gaussprop_model_gaussian_process(size_t n, size_t D, size_t E,
                                                  const double* inputs, const double* targets,
                                                  const double* lengthscales,
                                                  const double* signal_std, const double* noise_std,
                                                  const double* prior_mean, gaussprop_model** model,
                                                  gaussprop_error* error) {
  return c::create(model,
                   {{"inputs", inputs},
                    {"targets", targets},
                    {"lengthscales", lengthscales},
                    {"signal_std", signal_std},
                    {"noise_std", noise_std}},
                   error, [&] {
                     const Index points = c::count("n", n), in = c::count("D", D),
                                 out = c::count("E", E);
                     return GaussianProcess({{inputs, {points, in}},
                                             {targets, {points, out}},
                                             {lengthscales, {out, in}},
                                             {signal_std, {out}},
                                             {noise_std, {out}},
                                             c::optional_view(prior_mean, {out}),
                                             {}});
                   });
}

gaussprop_status gaussprop_model_linear(size_t D, size_t E, const double* matrix,
                                        const double* offset, const double* noise_std,
                                        gaussprop_model** model, gaussprop_error* error) {
  return c::create(model, {{"matrix", matrix}}, error, [&] {
    const Index in = c::count("D", D), out = c::count("E", E);
    return pieces::linear({matrix, {out, in}}, c::optional_view(offset, {out}),
                          c::optional_view(noise_std, {out}));
  });
}

gaussprop_status gaussprop_model_quadratic_cost(size_t D, const double* target,
                                                const double* weights, gaussprop_model** model,
                                                gaussprop_error* error) {
  return create_cost(pieces::quadratic_cost, D, target, weights, model, error);
}

gaussprop_status gaussprop_model_saturating_cost(size_t D, const double* target,
                                                 const double* weights, gaussprop_model** model,
                                                 gaussprop_error* error) {
  return create_cost(pieces::saturating_cost, D, target, weights, model, error);
}

size_t gaussprop_model_inputs(const gaussprop_model* model) {
  return model ? model->piece.inputs() : 0;
}

size_t gaussprop_model_outputs(const gaussprop_model* model) {
  return model ? model->piece.outputs() : 0;
}

void gaussprop_model_destroy(gaussprop_model* model) { delete model; }
