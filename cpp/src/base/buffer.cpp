#include "base/buffer.hpp"

#include <sys/mman.h>

#include <cstdint>

#include "gaussprop/memory.hpp"

namespace gaussprop {

Buffer::Buffer(Index size) : size_(size) {
  require_memory(8.0 * size, "this call", "use a smaller model or batch");
  data_.reset(static_cast<double*>(::operator new(sizeof(double) * size, kLine)));
}

void Buffer::prefer_huge_pages() noexcept {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kPage = std::uintptr_t{1} << 21;
  const auto first = (reinterpret_cast<std::uintptr_t>(data()) + kPage - 1) / kPage * kPage;
  const auto last = reinterpret_cast<std::uintptr_t>(data() + size_) / kPage * kPage;
  if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

}  // namespace gaussprop
