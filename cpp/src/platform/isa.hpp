#pragma once

namespace gaussprop {

/// The instruction sets that the kernels are compiled for, narrowest first.
enum class Isa { baseline, avx2, avx512 };

/// The one that this process uses.
Isa active_isa() noexcept;

}  // namespace gaussprop
