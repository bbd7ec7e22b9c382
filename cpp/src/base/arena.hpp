#pragma once

#include "base/buffer.hpp"

namespace gaussprop {

/// Hands out scratch arrays from one allocation, each on a cache line of its own.
class Arena {
 public:
  /// Calls lay_out(arena) twice: to measure what it takes, and then with that memory behind it.
  template <class LayOut>
  static Buffer allocate(LayOut lay_out) {
    Arena measure(nullptr);
    lay_out(measure);
    Buffer memory(measure.used_);
    Arena arena(memory.data());
    lay_out(arena);
    return memory;
  }

  /// Uninitialised.
  double* take(Index size) noexcept {
    double* start = memory_ ? memory_ + used_ : nullptr;
    constexpr Index kLine = kCacheLineBytes / sizeof(double);
    used_ += (size + kLine - 1) / kLine * kLine;
    return start;
  }

  double* take_zeros(Index size) noexcept {
    double* start = take(size);
    if (start) std::fill_n(start, size, 0.0);
    return start;
  }

  /// Uninitialised.
  Index* take_indices(Index size) noexcept {
    static_assert(sizeof(Index) <= sizeof(double));
    return reinterpret_cast<Index*>(take(size));
  }

 private:
  explicit Arena(double* memory) : memory_(memory) {}

  double* memory_;
  Index used_ = 0;
};

}  // namespace gaussprop
