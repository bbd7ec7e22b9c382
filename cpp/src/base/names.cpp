#include "gaussprop/names.hpp"

#include "gaussprop/status.hpp"

namespace gaussprop {

void ColumnNames::require_sizes(Index n_inputs, Index n_outputs) const {
  const auto require = [](const char* what, const std::vector<std::string>& names, Index size) {
    if (names.empty() || static_cast<Index>(names.size()) == size) return;
    Status::invalid("%s must have %td entries, got %zu", what, size, names.size()).raise();
  };
  require("input_names", inputs, n_inputs);
  require("output_names", outputs, n_outputs);
}

}  // namespace gaussprop
