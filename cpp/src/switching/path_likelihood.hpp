#pragma once

#include <vector>

#include "switching/chains.hpp"
#include "switching/markov.hpp"

namespace gaussprop::switching {

/// log p(y | x), exactly, for each path x of states.
std::vector<double> path_log_likelihoods(const CollapsedRun& run, const std::vector<Path>& paths,
                                         int threads);

}  // namespace gaussprop::switching
