#include "gaussprop/memory.hpp"

#include "gaussprop/status.hpp"
#include "platform/free_memory.hpp"

namespace gaussprop {

void require_memory(double bytes, const std::string& job, const char* way_out) {
  // Small jobs are not worth the system calls.
  if (bytes < 1e8) return;
  const double usable = free_memory();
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
