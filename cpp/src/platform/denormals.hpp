#pragma once

namespace gaussprop {

/// Treats denormal numbers as zero while it lives, then restores the caller's mode. Products of
/// negligible weights underflow often, and many x86 CPUs are a hundred times slower on them.
///
/// Changing the mode stalls the CPU, so a caller of many short kernels holds one around them all.
/// Kernels may use it too, as it leaves no symbol for the linker to merge.
class FlushDenormals {
#ifdef __x86_64__
 public:
  [[gnu::always_inline]] FlushDenormals() {
    if (~saved_ & kFlush) __builtin_ia32_ldmxcsr(saved_ | kFlush);
  }
  [[gnu::always_inline]] ~FlushDenormals() {
    if (~saved_ & kFlush) __builtin_ia32_ldmxcsr(saved_);
  }

 private:
  /// The bits "flush to zero" and "denormals are zero" of the register MXCSR.
  static constexpr unsigned kFlush = 0x8000 | 0x40;
  unsigned saved_ = __builtin_ia32_stmxcsr();
#else
 public:
  [[gnu::always_inline]] FlushDenormals() {}
#endif
};

}  // namespace gaussprop
