#include "arrays.hpp"

#include <string>
#include <vector>

#include "gaussprop/status.hpp"

namespace gaussprop::mex {
namespace {

/// Calls visit(row-major position, column-major position) for each element.
template <class Visit>
void for_each_element(const Shape& shape, Visit visit) {
  const Index size = shape.size();
  if (size == 0) return;
  const Index rows = shape.rank() > 0 ? shape[0] : 1, stride = size / rows;
  for (Index column = 0; column < stride; ++column) {
    Index start = 0, rest = column;
    for (int axis = 1; axis < shape.rank(); ++axis) {
      start = start * shape[axis] + rest % shape[axis];
      rest /= shape[axis];
    }
    for (Index row = 0; row < rows; ++row) visit(start + row * stride, column * rows + row);
  }
}

/// The host frees the result when the MEX function returns.
const mxArray* convert(const mxArray* value, const char* function) {
  mxArray *argument = const_cast<mxArray*>(value), *result = nullptr;
  mexCallMATLAB(1, &result, 1, &argument, function);
  return result;
}

}  // namespace

Array read(const mxArray* value, const char* name) {
  if (!mxIsNumeric(value) && !mxIsLogical(value)) {
    Status::invalid("%s must hold real numbers, got %s", name, mxGetClassName(value)).raise();
  }
  if (mxIsComplex(value)) Status::invalid("%s must be real, got complex numbers", name).raise();
  if (mxIsSparse(value)) value = convert(value, "full");
  if (!mxIsDouble(value)) value = convert(value, "double");
  const auto rank = static_cast<Index>(mxGetNumberOfDimensions(value));
  if (rank > Shape::kMaxRank) {
    Status::invalid("%s may have at most %d axes, got %td", name, Shape::kMaxRank, rank).raise();
  }
  Shape shape;
  for (Index axis = 0; axis < rank; ++axis) shape.append(mxGetDimensions(value)[axis]);
  Array array(shape);
  const double* source = mxGetPr(value);
  for_each_element(shape, [&](Index ours, Index theirs) { array[ours] = source[theirs]; });
  return array;
}

Array read_field(const mxArray* value, const char* owner, const char* field, bool required) {
  if (!mxIsStruct(value)) {
    Status::invalid("%s must be a struct, got %s", owner, mxGetClassName(value)).raise();
  }
  if (const std::size_t count = mxGetNumberOfElements(value); count != 1) {
    Status::invalid("%s must be one struct, got an array of %zu", owner, count).raise();
  }
  const mxArray* found = mxGetField(value, 0, field);
  if (found) return read(found, (std::string(owner) + "." + field).c_str());
  if (required) Status::invalid("%s must have the field '%s'", owner, field).raise();
  return {};
}

mxArray* write(const ArrayView& array) {
  std::vector<mwSize> lengths(array.shape.begin(), array.shape.end());
  while (lengths.size() < 2) lengths.push_back(1);
  mxArray* result = mxCreateNumericArray(lengths.size(), lengths.data(), mxDOUBLE_CLASS, mxREAL);
  double* target = mxGetPr(result);
  for_each_element(array.shape,
                   [&](Index ours, Index theirs) { target[theirs] = array.data[ours]; });
  return result;
}

mxArray* write_struct(std::initializer_list<std::pair<const char*, ArrayView>> fields) {
  std::vector<const char*> names;
  for (const auto& field : fields) names.push_back(field.first);
  mxArray* result = mxCreateStructMatrix(1, 1, static_cast<int>(names.size()), names.data());
  for (const auto& [name, array] : fields) mxSetField(result, 0, name, write(array));
  return result;
}

}  // namespace gaussprop::mex
