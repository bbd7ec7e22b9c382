#pragma once

#include <initializer_list>
#include <string>

#include "gaussprop/array.hpp"

namespace gaussprop {

/// Throws std::invalid_argument if `bytes` more would not fit in the memory that is left. `job`
/// starts the message, and `way_out` ends it.
void require_memory(double bytes, const std::string& job, const char* way_out);

/// For a host that is about to allocate a batch's results, each of shape `batch` + one of `items`.
/// Throws std::invalid_argument if together they would not fit in memory.
void require_batch_memory(const Shape& batch, std::initializer_list<Shape> items);

}  // namespace gaussprop
