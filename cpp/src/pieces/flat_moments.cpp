#include "gaussprop/flat_moments.hpp"

#include "gaussprop/propagate.hpp"
#include "pieces/node.hpp"

namespace gaussprop {

using namespace pieces;

namespace {

/// For each input, one over the length on which the piece bends near `mean`, or zero if it is
/// linear.
Vector inverse_lengths(const Piece& piece, Vector mean) {
  const Recipe& recipe = piece.recipe();
  const std::vector<InputScale>& scales = piece.node().input_scales;
  const Index D = piece.inputs();
  Vector found = Vector::Zero(D);
  if (!scales.empty()) {
    for (Index d = 0; d < D; ++d) found[d] = 1 / scales[d].length;
  } else if (recipe.kind == "quadratic_cost" || recipe.kind == "saturating_cost") {
    found = ConstRows(recipe.arrays.at("weights").data(), D, D).diagonal().cwiseAbs().cwiseSqrt();
  } else if (recipe.kind == "angle_features") {
    for (double angle : recipe.arrays.at("angles").values) found[static_cast<Index>(angle)] = 1;
  } else if (recipe.arrays.count("limits") || recipe.custom) {
    found.setOnes();
  }
  if (!scales.empty() || recipe.kind == "dynamics") return found;
  // How far each entry of a part's input moves with each of the piece's own.
  Matrix slope = Matrix::Identity(D, D);
  for (const Piece& part : recipe.parts) {
    const Vector inner = inverse_lengths(part, mean);
    for (Index d = 0; d < D; ++d) {
      found[d] = std::max(found[d], slope.col(d).cwiseAbs().cwiseProduct(inner).maxCoeff());
    }
    if (recipe.kind != "chain") continue;
    const Index width = part.inputs(), E = part.outputs();
    Vector moments(moments_size(width, E));
    Batch(part, {mean.data(), {width}}, Array(Shape{width, width}))
        .propagate({false, Cross::slope}, unpack(moments.data(), E));
    const Packed out(moments.data(), E, width);
    mean = out.mean;
    slope = out.slope.transpose().lazyProduct(slope).eval();
  }
  return found;
}

}  // namespace

FlatMoments::FlatMoments(const Piece& piece, MomentOptions options)
    : piece_(piece), D_(piece.inputs()), E_(piece.outputs()), options_(options) {
  options_.tolerance.symmetric_part = true;
}

void FlatMoments::evaluate(const double* x, double* y) const {
  Batch(piece_, {x, {D_}}, {x + D_, {D_, D_}}).propagate(options_, unpack(y, E_));
}

void FlatMoments::jacobian(const double* x, double* out) const {
  const Index D = D_, rows = outputs();
  Vector moments(rows * (1 + inputs()));
  Rows by_mean(moments.data() + rows, rows, D), by_cov(by_mean.data() + rows * D, rows, D * D);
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
  Vector unit = inverse_lengths(piece_, ConstValues(x, D));
  for (Index d = 0; d < D; ++d) {
    const double length = unit[d] > 0 ? 1 / unit[d] : 1;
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
