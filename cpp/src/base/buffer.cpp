#include "base/buffer.hpp"

#include "gaussprop/memory.hpp"

namespace gaussprop {

Buffer::Buffer(Index size) : size_(size) {
  require_memory(sizeof(double) * static_cast<double>(size), "this call",
                 "use a smaller model or batch");
  data_.reset(static_cast<double*>(::operator new(sizeof(double) * size, kAlignment)));
}

}  // namespace gaussprop
