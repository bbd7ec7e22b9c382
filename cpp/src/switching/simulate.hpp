#pragma once

#include "switching/model.hpp"

namespace gaussprop::switching {

/// As SwitchingModel::simulate.
Simulation simulate(const Model& model, Index frames, const ArrayView& stimulus,
                    std::uint64_t seed);

}  // namespace gaussprop::switching
