#include "gaussprop/piece_record.hpp"

#include "dynamics/adaptation.hpp"
#include "gaussprop/gp_record.hpp"
#include "io/state_record.hpp"

namespace gaussprop {
namespace {

constexpr const char* kOnlineDynamics = "online_dynamics";

/// `budget` counts down the parts that may still be read, which bounds the depth too.
Piece restore(const Record& record, Index& budget) {
  if (record.kind == "gaussian_process") return restore_gaussian_process(record);
  Recipe recipe{record.kind};
  for (const auto& [name, array] : record.arrays) {
    if (name != "parts" && name.find('/') == std::string::npos) recipe.arrays[name] = array;
  }
  const ArrayView parts = record.find("parts");
  for (Index k = 0; parts.size() == 1 && k < *parts.data; ++k) {
    if (--budget < 0) refuse("the saved piece has too many parts");
    recipe.parts.push_back(restore(record.part(std::to_string(k)), budget));
  }
  return Piece(recipe).with_names(record.names());
}

}  // namespace

Record to_record(const Piece& piece) {
  const Recipe& recipe = piece.recipe();
  if (recipe.process) return to_record(*recipe.process);
  if (recipe.custom) refuse("a custom piece cannot be saved, as a model file holds no code");
  Record record{recipe.kind, recipe.arrays};
  record.set_names(piece.names());
  const std::size_t count = recipe.parts.size();
  if (count > 0) record.arrays["parts"] = Array(Shape{}, static_cast<double>(count));
  for (std::size_t k = 0; k < count; ++k) {
    record.set_part(std::to_string(k), to_record(recipe.parts[k]));
  }
  return record;
}

Piece restore_piece(const Record& record) {
  Index budget = Piece::kMaxParts;
  return restore(record, budget);
}

Record to_record(const OnlineDynamics& model) {
  Record record{kOnlineDynamics, {}};
  record.set_part("model", to_record(model.adaptation().start()));
  record.arrays["capacity"] = Array(Shape{}, static_cast<double>(model.capacity()));
  model.adaptation().visit_state(state_writer(record), false);
  return record;
}

OnlineDynamics restore_online_dynamics(const Record& record) {
  record.require_kind(kOnlineDynamics);
  OnlineDynamics model(restore_piece(record.part("model")),
                       get_integer(record, "capacity", kLargestSavedCapacity));
  model.adaptation().visit_state(state_reader(record), true);
  return model;
}

}  // namespace gaussprop
