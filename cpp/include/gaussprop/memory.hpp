#pragma once

#include <initializer_list>

#include "gaussprop/array.hpp"

namespace gaussprop {

/// For a host that is about to allocate a batch's results, each of shape `batch` + one of `items`.
/// Throws std::invalid_argument if together they would not fit in memory.
void require_batch_memory(const Shape& batch, std::initializer_list<Shape> items);

}  // namespace gaussprop
