#include <variant>

#include "boundary.hpp"
#include "gaussprop/gp_record.hpp"
#include "gaussprop/piece_record.hpp"

using namespace gaussprop;

using Learner = std::variant<OnlineGaussianProcess, OnlineDynamics>;

struct gaussprop_online {
  Learner learner;
};

namespace {

Learner online_process(const Piece& model, size_t capacity, Keep keep, const char* allowed) {
  const Recipe& recipe = model.recipe();
  if (!recipe.process) {
    Status::invalid("model must be %s, got a %s", allowed, recipe.kind.c_str()).raise();
  }
  return OnlineGaussianProcess(*recipe.process, c::count("capacity", capacity), keep);
}

/// Calls `use` with the Gaussian process behind `online`, if that is what it is.
template <class Use>
Status with_process(gaussprop_online* online, Use use) noexcept {
  if (auto* process = std::get_if<OnlineGaussianProcess>(&online->learner)) return use(*process);
  return Status::invalid("online is a model of dynamics, which takes gaussprop_online_observe");
}

}  // namespace

gaussprop_status gaussprop_online_create(const gaussprop_model* model, size_t capacity,
                                         gaussprop_online** online, gaussprop_error* error) {
  return c::create(online, {{"model", model}}, error, [&]() -> Learner {
    const Piece& piece = model->piece;
    if (piece.recipe().kind != "dynamics") {
      return online_process(piece, capacity, Keep::informative,
                            "a Gaussian process or a model of dynamics");
    }
    return capacity ? OnlineDynamics(piece, c::count("capacity", capacity)) : OnlineDynamics(piece);
  });
}

gaussprop_status gaussprop_online_create_window(const gaussprop_model* model, size_t capacity,
                                                gaussprop_online** online, gaussprop_error* error) {
  return c::create(online, {{"model", model}}, error, [&] {
    return online_process(model->piece, capacity, Keep::newest, "a Gaussian process");
  });
}

gaussprop_status gaussprop_online_load(const char* path, gaussprop_online** online,
                                       gaussprop_error* error) {
  return c::create(online, {{"path", path}}, error, [&]() -> Learner {
    const Record record = load(path);
    if (record.kind == "online_gaussian_process") return restore_online_gaussian_process(record);
    if (record.kind == "online_dynamics") return restore_online_dynamics(record);
    Status::invalid(
        "the file holds a %s, not an online model: use gaussprop_model_load, and then "
        "gaussprop_online_create",
        record.kind.c_str())
        .raise();
  });
}

gaussprop_status gaussprop_online_save(const gaussprop_online* online, const char* path,
                                       gaussprop_error* error) {
  return c::run({{"online", online}, {"path", path}}, error, [&] {
    save(std::visit([](const auto& each) { return to_record(each); }, online->learner), path);
    return Status();
  });
}

gaussprop_status gaussprop_online_observe(gaussprop_online* online, const double* state,
                                          const double* control, const double* next_state,
                                          gaussprop_step_outcome* outcome, gaussprop_error* error) {
  return c::run({{"online", online}, {"state", state}, {"next_state", next_state}}, error, [&] {
    auto* dynamics = std::get_if<OnlineDynamics>(&online->learner);
    if (!dynamics) {
      return Status::invalid("online is a Gaussian process, which takes gaussprop_online_add");
    }
    const Piece& model = dynamics->current();
    const Status given = c::check_given({{"control", control, model.inputs() > model.outputs()}});
    if (!given.ok()) return given;
    const StepOutcome found = dynamics->observe(state, control, next_state);
    if (outcome) *outcome = static_cast<gaussprop_step_outcome>(found);
    return Status();
  });
}

gaussprop_status gaussprop_online_add(gaussprop_online* online, const double* input,
                                      const double* target, gaussprop_error* error) {
  return c::run({{"online", online}, {"input", input}, {"target", target}}, error, [&] {
    return with_process(online, [&](auto& process) { return process.add_point(input, target); });
  });
}

gaussprop_status gaussprop_online_drop(gaussprop_online* online, ptrdiff_t index,
                                       gaussprop_error* error) {
  return c::run({{"online", online}}, error, [&] {
    return with_process(online, [&](auto& process) { return process.drop_point(index); });
  });
}

size_t gaussprop_online_size(const gaussprop_online* online) {
  return online ? std::visit([](const auto& each) { return each.size(); }, online->learner) : 0;
}

gaussprop_status gaussprop_online_current(const gaussprop_online* online, gaussprop_model** model,
                                          gaussprop_error* error) {
  return c::create(model, {{"online", online}}, error, [&] {
    return std::visit([](const auto& each) -> Piece { return each.current(); }, online->learner);
  });
}

gaussprop_status gaussprop_online_snapshot(const gaussprop_online* online, gaussprop_model** model,
                                           gaussprop_error* error) {
  return c::create(model, {{"online", online}}, error, [&] {
    return std::visit([](const auto& each) -> Piece { return each.snapshot(); }, online->learner);
  });
}

void gaussprop_online_destroy(gaussprop_online* online) { delete online; }
