#include <algorithm>
#include <cmath>

#include "gaussprop/gp_autodiff.hpp"
#include "gp/model.hpp"
#include "linalg/small.hpp"
#include "platform/parallel.hpp"

namespace gaussprop {

using small::ConstMat;
using small::ConstVec;
using small::Mat;
using small::Vec;

Array symmetric_part(const ArrayView& cov, bool single) {
  Array result(cov);
  const int rank = cov.shape.rank();
  if (rank < 2 || cov.shape[rank - 1] != cov.shape[rank - 2]) return result;
  const Index D = cov.shape[rank - 1];
  for (Index first = 0; first < cov.size(); first += D * D) {
    const ConstMat given(cov.data + first, D, D);
    Mat part(result.data() + first, D, D);
    part = 0.5 * given + 0.5 * given.transpose();
    if (single) part = part.cast<float>().cast<double>();
  }
  return result;
}

FlatMoments::FlatMoments(const GaussianProcess& model, bool noise)
    : D_(model.inputs()),
      E_(model.outputs()),
      options_{noise},
      workspace_(model, max_threads()),
      shortest_(model.model().shortest.data(), model.model().shortest.data() + D_),
      moments_(outputs()) {}

void FlatMoments::evaluate(const double* x, double* y) {
  workspace_.propagate(x, symmetric_part({x + D_, {D_, D_}}).data(), options_, unpack(y)).require();
}

void FlatMoments::jacobian(const double* x, double* out) {
  const Index D = D_, rows = outputs();
  by_mean_.resize(rows * D);
  by_cov_.resize(rows * D * D);
  const auto from = [&](Index row) {
    return GradientView{by_mean_.data() + row * D, by_cov_.data() + row * D * D};
  };
  workspace_
      .jacobians(x, symmetric_part({x + D, {D, D}}).data(), options_, unpack(moments_.data()),
                 {from(0), from(E_), from(E_ + E_ * E_)})
      .require();
  Mat(out, rows, D) = Mat(by_mean_.data(), D, rows).transpose();
  Mat(out + rows * D, rows, D * D) = Mat(by_cov_.data(), D * D, rows).transpose();
}

void FlatMoments::jacobian_change(const double* x, const double* direction, double* out) {
  constexpr double kStep = 1e-6;
  const Index D = D_;
  // The moments change over a length scale, or over the input's own spread if that is wider.
  const Vector unit =
      (ConstVec(shortest_.data(), D).cwiseAbs2() + ConstMat(x + D, D, D).diagonal().cwiseAbs())
          .cwiseSqrt();
  const double of_mean = ConstVec(direction, D).cwiseQuotient(unit).stableNorm();
  const double of_cov =
      ConstMat(direction + D, D, D).cwiseQuotient(unit * unit.transpose()).stableNorm();
  Vec change(out, inputs() * outputs());
  if (of_mean + of_cov == 0) {
    change.setZero();
    return;
  }

  // Both points are widened by as much as the step could take from any eigenvalue.
  const double step = 0.5 * kStep / (of_mean + of_cov);
  Vector centre = ConstVec(x, inputs()), behind(change.size());
  Mat(centre.data() + D, D, D).diagonal() += step * of_cov * unit.cwiseAbs2();
  jacobian(Vector(centre + step * ConstVec(direction, inputs())).data(), out);
  jacobian(Vector(centre - step * ConstVec(direction, inputs())).data(), behind.data());
  change = (change - behind) / (2 * step);
}

}  // namespace gaussprop
