#include "gaussprop/status.hpp"

#include <cstdarg>
#include <cstdio>
#include <stdexcept>

#include "base/checks.hpp"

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

void refuse(const char* format, ...) {
  char message[sizeof(Status)];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  throw std::invalid_argument(message);
}

}  // namespace gaussprop
