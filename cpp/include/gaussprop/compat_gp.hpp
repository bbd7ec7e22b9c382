#pragma once

#include <vector>

#include "gaussprop/array.hpp"

// The conventions of the MATLAB routines for moment propagation, by Deisenroth, Rasmussen,
// McHutchon and Hall. Arrays are row-major but have MATLAB's shapes, and arguments may lack any
// axes of length one. Each routine returns its outputs in order. Bad input throws
// std::invalid_argument.
//
// Recent models are kept in a cache that all threads share. They are found by comparing every
// value, so the answer is never stale.
namespace gaussprop::compat {

/// M, S with noise, and V = cov(x, f).
std::vector<Array> gpPo(const ArrayView& X, const ArrayView& input, const ArrayView& target,
                        const ArrayView& m, const ArrayView& s);

/// The fields of PILCO's `gpmodel`. The last two are optional, and may be empty.
struct GpModel {
  ArrayView inputs, targets, hyp, nigp, induce;
};

enum class Routine { gp0, gp1, gp2 };

/// M, S without noise, and V = s^-1 cov(x, f). With `derivatives`, all the outputs of the routine
/// whose name ends in d.
std::vector<Array> pilco(Routine routine, bool derivatives, const GpModel& gpmodel,
                         const ArrayView& m, const ArrayView& s);

/// The cache's use since the process started.
struct CacheInfo {
  Index hits, misses, models, bytes;
};

CacheInfo cache_info();

/// Frees the cached models.
void clear_cache();

}  // namespace gaussprop::compat
