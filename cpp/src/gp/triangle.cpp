#include "gp/triangle.hpp"

namespace gaussprop::gp {

using simd::kPanel;

template <class Entry>
void Triangle::fill(Index size, Entry entry) {
  const Index needed = simd::panel_start(simd::padded(size));
  if (values_.size() < needed) values_ = Buffer(needed);
  double* out = values_.data();
  for (Index first = 0; first < size; first += kPanel) {
    for (Index col = 0; col < first + kPanel; ++col) {
      for (Index row = first; row < first + kPanel; ++row) {
        *out++ = row < size && col < size ? entry(row, col, col >= first) : 0;
      }
    }
  }
}

void Triangle::set_factor(const dense::ConstRef& lower) {
  fill(lower.rows(), [&](Index row, Index col, bool) {
    return row > col ? lower(row, col) : row == col ? 1 / lower(row, col) : 0;
  });
}

void Triangle::set_pair_weights(const double* beta, const dense::ConstRef& lower) {
  fill(lower.rows(), [&](Index row, Index col, bool on_diagonal) {
    const double weight = beta[row] * beta[col] - (row >= col ? lower(row, col) : lower(col, row));
    return on_diagonal ? weight / 2 : weight;
  });
}

}  // namespace gaussprop::gp
