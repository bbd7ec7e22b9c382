#include "gaussprop/status.hpp"

#include <cstdarg>
#include <cstdio>
#include <stdexcept>

namespace gaussprop {

Status Status::invalid(const char* format, ...) noexcept {
  Status status;
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(status.message_, sizeof status.message_, format, arguments);
  va_end(arguments);
  return status;
}

void Status::raise() const { throw std::invalid_argument(message_); }

}  // namespace gaussprop
