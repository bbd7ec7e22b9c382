#pragma once

#include <string>

namespace gaussprop {

/// The bytes that this process can still take: the least that is left of the machine's memory, of
/// its containers' and of its own limits. `root` is the folder that holds proc and sys.
double free_memory(const std::string& root = "");

}  // namespace gaussprop
