#pragma once

#include "switching/sampler.hpp"

namespace gaussprop::switching {

/// An estimate of log p(y), from `count` paths of a sampler that has run, and as many from the
/// Markov chain that has its pair probabilities.
double estimate_evidence(const CollapsedRun& run, const Sampler& sampler, Index count,
                         std::uint64_t seed, int threads);

}  // namespace gaussprop::switching
