#pragma once

#include <initializer_list>

#include "gaussprop/gaussprop.h"
#include "gaussprop/piece.hpp"

struct gaussprop_model {
  gaussprop::Piece piece;
};

// What every function of the C interface does on the way in and out.
namespace gaussprop::c {

struct Pointer {
  const char* name;
  const void* value;
  bool required = true;
};

/// Refuses the first required pointer that is null.
Status check_given(std::initializer_list<Pointer> pointers) noexcept;

gaussprop_status report(const Status& status, gaussprop_error* error) noexcept;

/// Reports the exception in flight.
gaussprop_status report_exception(gaussprop_error* error) noexcept;

/// Calls `work` if the pointers are given. It returns a Status, as real-time calls do, or throws.
template <class Work>
gaussprop_status run(std::initializer_list<Pointer> pointers, gaussprop_error* error,
                     Work work) noexcept {
  try {
    const Status given = check_given(pointers);
    return given.ok() ? report(work(), error) : report(given, error);
  } catch (...) {
    return report_exception(error);
  }
}

/// As run, and moves the result of `make` into a new handle.
template <class Handle, class Make>
gaussprop_status create(Handle** handle, std::initializer_list<Pointer> pointers,
                        gaussprop_error* error, Make make) noexcept {
  if (handle) *handle = nullptr;
  return run(pointers, error, [&] {
    check_given({{"the place for the new handle", handle}}).require();
    *handle = new Handle{make()};
    return Status();
  });
}

/// Throws for a count that no array could have, such as a negative one that became unsigned.
Index count(const char* name, std::size_t value);

/// Throws if `flags` has any bit that is not in `allowed`.
void require_flags(unsigned flags, unsigned allowed);

/// A view that is not given if `data` is null.
inline ArrayView optional_view(const double* data, const Shape& shape) {
  return data ? ArrayView{data, shape} : ArrayView{};
}

}  // namespace gaussprop::c
