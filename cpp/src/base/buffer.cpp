#include "base/buffer.hpp"

#include <sys/mman.h>

#include <cstdint>

namespace gaussprop {

Buffer::Buffer(Index size)
    : size_(size), data_(static_cast<double*>(::operator new(sizeof(double) * size, kLine))) {}

void Buffer::prefer_huge_pages() noexcept {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kPage = std::uintptr_t{1} << 21;
  const auto first = (reinterpret_cast<std::uintptr_t>(data()) + kPage - 1) / kPage * kPage;
  const auto last = reinterpret_cast<std::uintptr_t>(data() + size_) / kPage * kPage;
  if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

}  // namespace gaussprop
