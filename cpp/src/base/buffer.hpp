#pragma once

#include <algorithm>
#include <memory>
#include <new>

#include "gaussprop/array.hpp"

namespace gaussprop {

/// Owned doubles that start on a cache line, for the kernels.
class Buffer {
 public:
  Buffer() = default;
  /// Uninitialised.
  explicit Buffer(Index size);
  Buffer(Index size, double fill) : Buffer(size) { std::fill_n(data(), size, fill); }

  /// Call before filling memory that is read from end to end, often.
  void prefer_huge_pages() noexcept;

  Index size() const noexcept { return size_; }
  double* data() noexcept { return data_.get(); }
  const double* data() const noexcept { return data_.get(); }
  double& operator[](Index position) noexcept { return data()[position]; }
  double operator[](Index position) const noexcept { return data()[position]; }

 private:
  static constexpr std::align_val_t kLine{64};
  struct Free {
    void operator()(double* memory) const noexcept { ::operator delete(memory, kLine); }
  };

  Index size_ = 0;
  std::unique_ptr<double, Free> data_;
};

}  // namespace gaussprop
