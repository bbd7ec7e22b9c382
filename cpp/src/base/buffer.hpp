#pragma once

#include <algorithm>
#include <memory>
#include <new>

#include "gaussprop/array.hpp"

namespace gaussprop {

/// The widest vector of any instruction set is this long too.
constexpr std::size_t kCacheLineBytes = 64;

/// Owned doubles that start on a cache line, for the kernels.
class Buffer {
 public:
  Buffer() = default;
  /// Uninitialised. Throws std::invalid_argument if that much memory is not free.
  explicit Buffer(Index size);
  Buffer(Index size, double fill) : Buffer(size) { std::fill_n(data(), size, fill); }

  Index size() const noexcept { return size_; }
  double* data() noexcept { return data_.get(); }
  const double* data() const noexcept { return data_.get(); }
  double& operator[](Index position) noexcept { return data()[position]; }
  double operator[](Index position) const noexcept { return data()[position]; }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLineBytes};
  struct Free {
    void operator()(double* memory) const noexcept { ::operator delete(memory, kAlignment); }
  };

  Index size_ = 0;
  std::unique_ptr<double, Free> data_;
};

}  // namespace gaussprop
