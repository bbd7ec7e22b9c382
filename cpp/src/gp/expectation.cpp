#include "gp/expectation.hpp"

namespace gaussprop::gp {

using small::ConstVec;
using small::Mat;
using small::Vec;

/// Below this log |I + G'G|, taking (I + G G')^-1 as I - G Z cancels less than one digit.
constexpr double kNarrow = 2;

void precision_root(const small::ConstMat& f, const double* scale, Mat root,
                    double* work) noexcept {
  const Index D = f.rows();
  Mat g(work, f.cols(), D), l(work + D * D, D, D);
  g = f.transpose() * ConstVec(scale, D).asDiagonal();
  small::factor_identity_plus(g, l);
  root.setIdentity();
  small::divide_by_transposed(root, l);
}

Expectation::Expectation(const Model& model, Index output, bool derivatives, Arena& arena)
    : model_(&model),
      output_(&model.outputs[output]),
      index_(output),
      count_(model.room()),
      D_(model.D) {
  const Index D = D_, extra = derivatives ? 1 : 0;
  points_ = {arena.take(count_ * (1 + D)), arena.take(count_ * D), arena.take(count_),
             arena.take(count_),           arena.take(count_),     arena.take(count_)};
  z_ = arena.take(D * D);
  sums_ = arena.take(1 + D);
  whitened_ = arena.take(D);
  cross_ = arena.take(D);
  work_ = arena.take(3 * (1 + D) * (1 + D));
  slope_map_ = arena.take(D * D);
  y_ = arena.take(extra * count_ * (1 + D));
  cross_map_ = arena.take(extra * D * D);
  cross_map_change_ = arena.take(extra * D * D);
  weights_ = arena.take(extra * count_);
}

void Expectation::compute(const GaussianInput& input, Cross cross) noexcept {
  const Index D = D_, r = rank_ = input.rank();
  // An online model's count changes between calls.
  count_ = model_->count;
  const auto& kernels = simd::kernels<simd::Points>();
  Mat g(work_, D, r), spare(work_ + D * D, D, r), l(work_ + 2 * D * D, r, r), z(z_, r, D);
  g = output_->inverse_lengthscales.asDiagonal() * input.factor();
  spare = g;
  log_det_ = small::factor_identity_plus(spare, l);
  spare = g;
  small::divide_by_transposed(spare, l);
  small::divide(spare, l);
  z = spare.transpose();

  kernels.sight(count_, D, r, output_->points->data(), output_->beta.data(), input.mean(),
                output_->inverse_lengthscales.data(), g.data(), z_, log_det_, points_);
  kernels.sum_outer(count_, points_.nu, 1 + D, points_.beta_q, 1, sums_);
  const ConstVec first_moment(sums_ + 1, D);
  Vec(whitened_, r) = z.lazyProduct(first_moment);
  if (cross == Cross::covariance) {
    Vec(cross_, D) = input.factor().lazyProduct(whitened_cross());
  } else if (log_det_ < kNarrow) {
    Vec(cross_, D) = (first_moment - g.lazyProduct(whitened_cross()))
                         .cwiseProduct(output_->inverse_lengthscales);
  } else {
    compute_slope_map(input);
    Vec(cross_, D) = Mat(slope_map_, D, D).lazyProduct(first_moment);
  }
}

void Expectation::compute_slope_map(const GaussianInput& input) noexcept {
  Mat root(work_, D_, D_), slope_map(slope_map_, D_, D_);
  if (log_det_ < kNarrow) {
    slope_map = input.factor().lazyProduct(whitening());
    slope_map = -(output_->inverse_lengthscales.asDiagonal() * slope_map);
    slope_map.diagonal().array() += 1;
  } else {
    precision_root(input.factor(), output_->inverse_lengthscales.data(), root, work_ + D_ * D_);
    slope_map = root.lazyProduct(root.transpose());
  }
  slope_map.array().colwise() *= output_->inverse_lengthscales.array();
}

void Expectation::prepare_derivatives(const GaussianInput& input, Cross cross) noexcept {
  const Index D = D_;
  const auto scale = output_->inverse_lengthscales.array();
  Mat slope_map(slope_map_, D, D), cross_map(cross_map_, D, D), change(cross_map_change_, D, D);
  compute_slope_map(input);
  if (cross == Cross::covariance) {
    cross_map = input.factor().lazyProduct(Mat(z_, rank_, D));
    change = slope_map.transpose().array().colwise() / scale;
  } else {
    cross_map = slope_map;
    change = -(slope_map.array().rowwise() * scale.transpose());
  }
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
  const Mat slope_map(slope_map_, D, D);
  Vec share(work_, 1 + D), slope(work_ + 1 + D, D), change(work_ + 1 + 2 * D, D);
  Mat moments(work_ + 1 + 3 * D, 1 + D, 1 + D);

  // The number is the sum of beta q (share' [1, nu]). First with only q varying...
  share[0] = weights[0];
  share.tail(D) = Mat(cross_map_, D, D).transpose().lazyProduct(given);
  kernels.transform(count_, share.data(), 1, 1 + D, points_.nu, weights_);
  if (adjoint) {
    adjoint->beta.col(index_) += Vec(weights_, count_).cwiseProduct(ConstVec(points_.q, count_));
  }
  Vec(weights_, count_).array() *= ConstVec(points_.beta_q, count_).array();
  kernels.sum_squares(count_, y_, 1 + D, weights_, moments.data());

  // ...then with nu moved by the mean, and the share by the covariance.
  slope = slope_map.lazyProduct(ConstVec(sums_ + 1, D));
  change = Mat(cross_map_change_, D, D).transpose().lazyProduct(given);
  for (Index a = 0; a < D; ++a) {
    out.mean[a] = moments(1 + a, 0) - mean() * share[1 + a] * scale[a];
    for (Index b = 0; b <= a; ++b) {
      out.cov[a * D + b] = out.cov[b * D + a] =
          0.5 * (moments(1 + a, 1 + b) - moments(0, 0) * slope_map(a, b) * scale[b] +
                 change[a] * slope[b] + change[b] * slope[a]);
    }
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
