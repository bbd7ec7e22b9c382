#pragma once

#include <string>
#include <vector>

#include "gaussprop/array.hpp"

namespace gaussprop {

/// What a model's inputs and outputs are called, in UTF-8. The core reads arrays by position, and
/// only keeps these for hosts that match the columns of a table by name.
///
/// A list is empty, or has an entry for each column. An empty entry is a column without a name.
struct ColumnNames {
  std::vector<std::string> inputs, outputs;

  /// Throws std::invalid_argument unless the lists suit a model of these sizes.
  void require_sizes(Index n_inputs, Index n_outputs) const;
};

}  // namespace gaussprop
