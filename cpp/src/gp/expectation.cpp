#include "gp/expectation.hpp"

namespace gaussprop::gp {

using small::ConstVec;
using small::Mat;
using small::Vec;

Expectation::Expectation(const Model& model, Index output, bool derivatives, Arena& arena)
    : model_(&model),
      output_(&model.outputs[output]),
      index_(output),
      count_(model.room()),
      D_(model.D) {
  const Index D = D_, extra = derivatives ? 1 : 0;
  points_ = {arena.take(count_ * (1 + D)), arena.take(count_ * D), arena.take(count_),
             arena.take(count_),           arena.take(count_),     arena.take(count_)};
  sums_ = arena.take(1 + D);
  whitened_ = arena.take(D);
  cross_ = arena.take(D);
  work_ = arena.take(3 * (1 + D) * (1 + D));
  slope_map_ = arena.take(D * D);
  y_ = arena.take(extra * count_ * (1 + D));
  cross_map_ = arena.take(extra * D * D);
  cross_map_change_ = arena.take(extra * D * D);
  slope_ = arena.take(extra * D);
  weights_ = arena.take(extra * count_);
}

void Expectation::compute(const GaussianInput& input, const Spread& spread, Cross cross) noexcept {
  const Index D = D_, r = rank_ = input.rank();
  // An online model's count changes between calls.
  count_ = model_->count;
  const auto& kernels = simd::kernels<simd::Points>();
  const small::ConstMat g = spread.g(), z = spread.whitening();
  log_det_ = spread.log_det();

  kernels.sight(count_, D, r, output_->points->data(), output_->beta.data(), input.mean(),
                output_->inverse_lengthscales.data(), g.data(), z.data(), log_det_, points_);
  kernels.sum_outer(count_, points_.nu, 1 + D, points_.beta_q, 1, sums_);
  Vec(whitened_, r) = z.lazyProduct(first_moment());
  if (cross == Cross::covariance) {
    Vec(cross_, D) = input.factor().lazyProduct(whitened_cross());
  } else if (spread.narrow()) {
    Vec(cross_, D) = (first_moment() - g.lazyProduct(whitened_cross()))
                         .cwiseProduct(output_->inverse_lengthscales);
  } else {
    compute_slope_map(spread);
    Vec(cross_, D) = Mat(slope_map_, D, D).lazyProduct(first_moment());
  }
}

void Expectation::compute_slope_map(const Spread& spread) noexcept {
  Mat slope_map(slope_map_, D_, D_);
  spread.precision(slope_map, work_);
  slope_map.array().colwise() *= output_->inverse_lengthscales.array();
}

void Expectation::prepare_derivatives(const GaussianInput& input, const Spread& spread,
                                      Cross cross) noexcept {
  const Index D = D_;
  const auto scale = output_->inverse_lengthscales.array();
  Mat slope_map(slope_map_, D, D), cross_map(cross_map_, D, D), change(cross_map_change_, D, D);
  compute_slope_map(spread);
  if (cross == Cross::covariance) {
    small::multiply(input.factor(), spread.whitening(), cross_map);
    change = slope_map.transpose().array().colwise() / scale;
  } else {
    cross_map = slope_map;
    change = -(slope_map.array().rowwise() * scale.transpose());
  }
  Vec(slope_, D) = slope_map.lazyProduct(first_moment());
  Mat to_y(work_, 1 + D, 1 + D);
  to_y.setIdentity();
  to_y.bottomRightCorner(D, D) = slope_map;
  simd::kernels<simd::Points>().transform(count_, to_y.data(), 1 + D, 1 + D, points_.nu, y_);
}

void Expectation::differentiate(const double* weights, GradientView out,
                                Adjoint* adjoint) noexcept {
  const Index D = D_;
  const auto& kernels = simd::kernels<simd::Points>();
  const ConstVec given(weights + 1, D), scale(output_->inverse_lengthscales.data(), D);
  const ConstVec slope(slope_, D);
  const Mat slope_map(slope_map_, D, D);
  Vec share(work_, 1 + D), change(work_ + 1 + D, D);
  Mat moments(work_ + 1 + 2 * D, 1 + D, 1 + D);

  // The number is the sum of beta q (share' [1, nu]). First with only q varying...
  share[0] = weights[0];
  share.tail(D).setZero();
  change.setZero();
  for (Index d = 0; d < D; ++d) {
    // For a Jacobian, all but one are zero.
    if (given[d] == 0) continue;
    share.tail(D) += given[d] * Mat(cross_map_, D, D).row(d).transpose();
    change += given[d] * Mat(cross_map_change_, D, D).row(d).transpose();
  }
  kernels.transform(count_, share.data(), 1, 1 + D, points_.nu, weights_);
  if (adjoint) {
    adjoint->beta.col(index_) += Vec(weights_, count_).cwiseProduct(ConstVec(points_.q, count_));
  }
  Vec(weights_, count_).array() *= ConstVec(points_.beta_q, count_).array();
  kernels.sum_squares(count_, y_, 1 + D, weights_, moments.data());

  // ...then with nu moved by the mean, and the share by the covariance.
  for (Index a = 0; a < D; ++a) {
    out.mean[a] = moments(1 + a, 0) - mean() * share[1 + a] * scale[a];
    // Row a, to the diagonal.
    const Index size = a + 1;
    Vec(out.cov + a * D, size) =
        0.5 * (moments.col(1 + a).segment(1, size) -
               moments(0, 0) * scale[a] * slope_map.col(a).head(size) +
               change[a] * slope.head(size) + slope[a] * change.head(size));
    for (Index b = 0; b < a; ++b) out.cov[b * D + a] = out.cov[a * D + b];
  }
  if (!adjoint) return;
  for (Index d = 0; d < D; ++d) {
    const double pull = share[1 + d] * scale[d];
    for (Index at = 0; at < count_; ++at) {
      adjoint->points(at, d) +=
          points_.beta_q[at] * pull - weights_[at] * y_[simd::locate(at, 1 + D, 1 + d)];
    }
    adjoint->log_lengthscales(d, index_) +=
        (moments(1 + d, 1 + d) - 2 * pull * slope[d]) / (scale[d] * scale[d]) +
        moments(0, 0) * (1 - slope_map(d, d) / scale[d]);
  }
}

}  // namespace gaussprop::gp
