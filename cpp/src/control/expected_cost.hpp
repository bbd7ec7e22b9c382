#pragma once

#include "gaussprop/expected_cost.hpp"

namespace gaussprop::loops {

/// Refuses costs that do not fit the system.
void require_costs(const System& system, const Costs& costs);

}  // namespace gaussprop::loops
