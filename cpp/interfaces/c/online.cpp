#include "boundary.hpp"
#include "gaussprop/gp_online.hpp"

using namespace gaussprop;

struct gaussprop_online {
  OnlineGaussianProcess process;
};

gaussprop_status gaussprop_online_create(const gaussprop_model* model, size_t capacity,
                                         gaussprop_online** online, gaussprop_error* error) {
  return c::create(online, {{"model", model}}, error, [&] {
    const Recipe& recipe = model->piece.recipe();
    if (!recipe.process) {
      Status::invalid("model must be a Gaussian process, got a %s", recipe.kind.c_str()).raise();
    }
    return OnlineGaussianProcess(*recipe.process, c::count("capacity", capacity));
  });
}

gaussprop_status gaussprop_online_add(gaussprop_online* online, const double* input,
                                      const double* target, gaussprop_error* error) {
  return c::run({{"online", online}, {"input", input}, {"target", target}}, error,
                [&] { return online->process.add_point(input, target); });
}

gaussprop_status gaussprop_online_drop(gaussprop_online* online, ptrdiff_t index,
                                       gaussprop_error* error) {
  return c::run({{"online", online}}, error, [&] { return online->process.drop_point(index); });
}

size_t gaussprop_online_size(const gaussprop_online* online) {
  return online ? online->process.size() : 0;
}

gaussprop_status gaussprop_online_current(const gaussprop_online* online, gaussprop_model** model,
                                          gaussprop_error* error) {
  return c::create(model, {{"online", online}}, error, [&] { return online->process.current(); });
}

gaussprop_status gaussprop_online_snapshot(const gaussprop_online* online, gaussprop_model** model,
                                           gaussprop_error* error) {
  return c::create(model, {{"online", online}}, error, [&] { return online->process.snapshot(); });
}

void gaussprop_online_destroy(gaussprop_online* online) { delete online; }
