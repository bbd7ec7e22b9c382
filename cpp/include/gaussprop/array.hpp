#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <vector>

namespace gaussprop {

using Index = std::ptrdiff_t;

/// The lengths of an array's axes. A scalar has none. Throws past `kMaxRank` axes.
class Shape {
 public:
  static constexpr int kMaxRank = 12;

  Shape() = default;
  Shape(std::initializer_list<Index> lengths) : Shape(lengths.begin(), lengths.end()) {}
  Shape(const Index* first, const Index* last) {
    for (; first != last; ++first) append(*first);
  }

  int rank() const noexcept { return rank_; }
  Index operator[](int axis) const noexcept { return lengths_[axis]; }
  const Index* begin() const noexcept { return lengths_; }
  const Index* end() const noexcept { return lengths_ + rank_; }

  /// The number of elements.
  Index size() const noexcept {
    Index product = 1;
    for (Index length : *this) product *= length;
    return product;
  }

  void append(Index length);

  /// These axes, followed by those of `inner`.
  Shape operator+(const Shape& inner) const;
  bool operator==(const Shape& other) const noexcept;
  bool operator!=(const Shape& other) const noexcept { return !(*this == other); }

  /// As NumPy prints it: "(3, 4)", "(3,)" or "()".
  std::string text() const;

 private:
  int rank_ = 0;
  Index lengths_[kMaxRank] = {};
};

/// Contiguous row-major doubles that the caller owns. An optional argument is left out by
/// passing a default-constructed view.
struct ArrayView {
  const double* data = nullptr;
  Shape shape;

  bool given() const noexcept { return data != nullptr || shape.rank() > 0; }
  Index size() const noexcept { return given() ? shape.size() : 0; }
  const double* begin() const noexcept { return data; }
  const double* end() const noexcept { return data + size(); }
};

/// Contiguous row-major doubles, owned. A default-constructed array converts to a view that is
/// not `given`.
struct Array {
  std::vector<double> values;
  Shape shape;

  Array() = default;
  explicit Array(const Shape& lengths, double fill = 0.0)
      : values(static_cast<std::size_t>(lengths.size()), fill), shape(lengths) {}
  explicit Array(const ArrayView& view) : values(view.begin(), view.end()), shape(view.shape) {}

  operator ArrayView() const noexcept { return {values.empty() ? nullptr : values.data(), shape}; }
  double* data() noexcept { return values.data(); }
  const double* data() const noexcept { return values.data(); }
  double& operator[](Index flat) noexcept { return data()[flat]; }
  double operator[](Index flat) const noexcept { return data()[flat]; }
};

}  // namespace gaussprop
