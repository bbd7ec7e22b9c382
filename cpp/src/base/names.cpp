#include "gaussprop/names.hpp"

#include "base/checks.hpp"

namespace gaussprop {

void ColumnNames::require_sizes(Index n_inputs, Index n_outputs) const {
  const auto require = [](const char* what, const std::vector<std::string>& names, Index size) {
    if (names.empty() || static_cast<Index>(names.size()) == size) return;
    refuse("%s must have %td entries, got %zu", what, size, names.size());
  };
  require("input_names", inputs, n_inputs);
  require("output_names", outputs, n_outputs);
}

}  // namespace gaussprop
