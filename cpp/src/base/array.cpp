#include "gaussprop/array.hpp"

#include <algorithm>

#include "base/checks.hpp"

namespace gaussprop {

void Shape::append(Index length) {
  if (rank_ == kMaxRank) refuse("an array may have at most %d axes", kMaxRank);
  lengths_[rank_++] = length;
}

Shape Shape::operator+(const Shape& inner) const {
  Shape joined = *this;
  for (Index length : inner) joined.append(length);
  return joined;
}

bool Shape::operator==(const Shape& other) const noexcept {
  return std::equal(begin(), end(), other.begin(), other.end());
}

std::string Shape::text() const {
  std::string text = "(";
  for (int axis = 0; axis < rank_; ++axis) {
    text += (axis > 0 ? ", " : "") + std::to_string(lengths_[axis]);
  }
  return text + (rank_ == 1 ? ",)" : ")");
}

}  // namespace gaussprop
