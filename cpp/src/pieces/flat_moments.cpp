#include "gaussprop/flat_moments.hpp"

#include "gaussprop/propagate.hpp"
#include "pieces/node.hpp"

namespace gaussprop {

using namespace pieces;

FlatMoments::FlatMoments(const Piece& piece, MomentOptions options)
    : piece_(piece), D_(piece.inputs()), E_(piece.outputs()), options_(options) {
  options_.tolerance.symmetric_part = true;
}

void FlatMoments::evaluate(const double* x, double* y) const {
  Batch(piece_, {x, {D_}}, {x + D_, {D_, D_}}).propagate(options_, unpack(y, E_));
}

void FlatMoments::jacobian(const double* x, double* out) const {
  const Index D = D_, rows = outputs();
  Vector moments(rows);
  RowMatrix by_mean(rows, D), by_cov(rows, D * D);
  Batch(piece_, {x, {D}}, {x + D, {D, D}})
      .jacobians(options_, unpack(moments.data(), E_),
                 unpack_jacobians({by_mean.data(), by_cov.data()}, D, E_));
  Rows(out, inputs(), rows) << by_mean.transpose(), by_cov.transpose();
}

void FlatMoments::jacobian_change(const double* x, const double* direction, double* out) const {
  // Between the errors of truncation and of rounding, for moments that have some ten digits.
  constexpr double kStep = 1e-6;
  const Index D = D_;
  // The moments change over a length scale, or over the input's own spread if that is wider.
  const std::vector<InputScale>& scales = piece_.node().input_scales;
  Vector unit(D);
  for (Index d = 0; d < D; ++d) {
    const double length = scales.empty() ? 1 : scales[d].length;
    unit[d] = std::sqrt(length * length + std::abs(x[D + d * D + d]));
  }
  const double of_mean = ConstValues(direction, D).cwiseQuotient(unit).stableNorm();
  const double of_cov =
      ConstRows(direction + D, D, D).cwiseQuotient(unit * unit.transpose()).stableNorm();
  Values change(out, inputs() * outputs());
  if (of_mean + of_cov == 0) {
    change.setZero();
    return;
  }

  // Both points are widened by as much as the step could take from any eigenvalue.
  const double step = 0.5 * kStep / (of_mean + of_cov);
  Vector centre = ConstValues(x, inputs()), behind(change.size());
  Rows(centre.data() + D, D, D).diagonal() += step * of_cov * unit.cwiseAbs2();
  jacobian(Vector(centre + step * ConstValues(direction, inputs())).data(), out);
  jacobian(Vector(centre - step * ConstValues(direction, inputs())).data(), behind.data());
  change = (change - behind) / (2 * step);
}

}  // namespace gaussprop
