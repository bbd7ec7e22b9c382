#include "platform/pages.hpp"

#include <sys/mman.h>

#include <memory>

namespace gaussprop {

void prefer_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] std::size_t bytes) noexcept {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kHugePage = 2 << 20;
  if (std::align(kHugePage, kHugePage, start, bytes)) {
    madvise(start, bytes - bytes % kHugePage, MADV_HUGEPAGE);
  }
#endif
}

}  // namespace gaussprop
