#include "gaussprop/memory.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/checks.hpp"

namespace gaussprop {
namespace {

/// The machine's memory, or what is left under a limit on the address space if that is less.
double usable_memory() {
  const auto page = static_cast<double>(sysconf(_SC_PAGESIZE));
  rlimit limit{};
  getrlimit(RLIMIT_AS, &limit);
  // This stays zero on a system without the file.
  double mapped_pages = 0;
  if (limit.rlim_cur != RLIM_INFINITY) std::ifstream("/proc/self/statm") >> mapped_pages;
  return std::min(page * static_cast<double>(sysconf(_SC_PHYS_PAGES)),
                  static_cast<double>(limit.rlim_cur) - page * mapped_pages);
}

}  // namespace

void require_memory(double bytes, const std::string& job, const char* way_out) {
  // Small jobs are not worth the system calls.
  if (bytes < 1e8) return;
  const double usable = usable_memory();
  if (bytes <= usable) return;
  Status::invalid("%s needs %.3g GB of memory, but only %.3g GB can be had: %s", job.c_str(),
                  bytes / 1e9, usable / 1e9, way_out)
      .raise();
}

void require_batch_memory(const Shape& batch, std::initializer_list<Shape> items) {
  double numbers = 0;
  for (const Shape& item : items) numbers += static_cast<double>(item.size());
  require_memory(sizeof(double) * numbers * static_cast<double>(batch.size()), "this batch",
                 "split it");
}

}  // namespace gaussprop
