#include "boundary.hpp"

#include <cstdio>
#include <limits>
#include <new>
#include <stdexcept>
#include <system_error>

namespace gaussprop::c {
namespace {

gaussprop_status fail(gaussprop_status status, const char* message, gaussprop_error* error) {
  if (error) std::snprintf(error->message, sizeof error->message, "%s", message);
  return status;
}

}  // namespace

Status check_given(std::initializer_list<Pointer> pointers) noexcept {
  for (const Pointer& pointer : pointers) {
    if (pointer.required && !pointer.value) {
      return Status::invalid("%s must not be null", pointer.name);
    }
  }
  return {};
}

gaussprop_status report(const Status& status, gaussprop_error* error) noexcept {
  return status.ok() ? GAUSSPROP_OK : fail(GAUSSPROP_INVALID_ARGUMENT, status.message(), error);
}

gaussprop_status report_exception(gaussprop_error* error) noexcept {
  try {
    throw;
  } catch (const std::invalid_argument& cause) {
    return fail(GAUSSPROP_INVALID_ARGUMENT, cause.what(), error);
  } catch (const std::system_error& cause) {
    return fail(GAUSSPROP_FILE_ERROR, cause.what(), error);
  } catch (const std::bad_alloc&) {
    return fail(GAUSSPROP_OUT_OF_MEMORY, "there is not enough memory", error);
  } catch (const std::exception& cause) {
    return fail(GAUSSPROP_INTERNAL_ERROR, cause.what(), error);
  } catch (...) {
    return fail(GAUSSPROP_INTERNAL_ERROR, "an unknown exception was thrown", error);
  }
}

Index count(const char* name, std::size_t value) {
  constexpr std::size_t kMost = std::numeric_limits<int>::max();
  if (value > kMost) Status::invalid("%s may be at most %zu, got %zu", name, kMost, value).raise();
  return static_cast<Index>(value);
}

void require_flags(unsigned flags, unsigned allowed) {
  if (flags & ~allowed) {
    Status::invalid("flags may combine only the bits 0x%x here, got 0x%x", allowed, flags).raise();
  }
}

}  // namespace gaussprop::c

const char* gaussprop_version() { return GAUSSPROP_VERSION; }
