#pragma once

#include "abi.hpp"

namespace gaussprop::xla {

/// Runs the operation (hosts/operation.hpp) whose words are the call's one attribute. The operands
/// are the pieces' messages (hosts/registry.hpp), and then its arguments. Numbers are float32 or
/// float64, and an argument may also hold each float64 as two uint32. It never takes the GIL.
Error* handle(CallFrame* frame) noexcept;

}  // namespace gaussprop::xla
