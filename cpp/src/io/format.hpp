#pragma once

#include <cstdint>
#include <string_view>

namespace gaussprop::io {

constexpr std::size_t kHeaderSize = 24;

/// Refuses a file of `size` bytes that begins with `start`, unless its header is sound and gives
/// that size. `start` holds the whole header if the file does.
void check_header(std::string_view start, std::uint64_t size);

}  // namespace gaussprop::io
