#pragma once

#include <mex.h>

#include <initializer_list>
#include <utility>

#include "gaussprop/array.hpp"

// The host's column-major arrays to and from the core's row-major ones, with the same shape. Bad
// arguments throw std::invalid_argument.
namespace gaussprop::mex {

/// Takes any real numeric or logical array, full or sparse.
Array read(const mxArray* value, const char* name);

/// A field of the struct called `owner`. An absent optional one gives an array that is not given.
Array read_field(const mxArray* value, const char* owner, const char* field, bool required = true);

mxArray* write(const ArrayView& array);
mxArray* write_struct(std::initializer_list<std::pair<const char*, ArrayView>> fields);

}  // namespace gaussprop::mex
