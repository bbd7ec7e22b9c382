#pragma once

#include <cstddef>

namespace gaussprop {

/// Asks the system to back this memory with huge pages, if it has them. Call it before filling
/// memory that is often read from end to end, which then misses the address cache far less.
void prefer_huge_pages(void* start, std::size_t bytes) noexcept;

}  // namespace gaussprop
