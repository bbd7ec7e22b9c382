#include "dynamics/error_path.hpp"

#include <Eigen/Jacobi>
#include <cmath>

#include "gaussprop/status.hpp"
#include "gp/kernels/rbf.hpp"
#include "gp/variance.hpp"
#include "linalg/small.hpp"

namespace gaussprop::loops {

using simd::kPanel;

namespace {

/// The share of each error that is taken as independent of the rest, and the same as a variance
/// over the signal's. Both lie just above the rounding of a posterior covariance, which the
/// factorisation would otherwise magnify wherever a path lingers.
constexpr double kNuggetShare = 1e-8, kNuggetVariance = 1e-13;

/// A point brings a lasting variable if its conditional variance is this many nuggets or more.
constexpr double kLeastNovelty = 4;

}  // namespace

ErrorPath::ErrorPath(const gp::Model& model, Index output, Index steps, Index width)
    : output_(model.outputs[output]), count_(model.count) {
  const Index room = std::min(steps, kMemory) + 1;
  points_.resize(room, model.D);
  whitened_.resize(room, output_.correction.data() ? 2 * count_ : count_);
  factor_.resize(room, room);
  carried_.resize(room, width);
  weights_.resize(room);
}

double ErrorPath::prior_covariance(Index point) const noexcept {
  const auto gap = points_.row(point) - points_.row(size_);
  return std::exp(-0.5 * gap.cwiseProduct(output_.inverse_lengthscales.transpose()).squaredNorm());
}

double ErrorPath::covariance(Index point) const noexcept {
  const auto a = whitened_.row(point), b = whitened_.row(size_);
  const Index rest = a.size() - count_;
  return prior_covariance(point) - a.head(count_).dot(b.head(count_)) +
         a.tail(rest).dot(b.tail(rest));
}

void ErrorPath::visit(const double* x) noexcept {
  std::copy_n(x, points_.cols(), &points_(size_, 0));
  auto row = factor_.row(size_).head(size_ + 1);
  for (Index k = 0; k < size_; ++k) {
    row[k] = (covariance(k) - factor_.row(k).head(k).dot(row.head(k))) / factor_(k, k);
  }
  variance_ = std::max(covariance(size_), 0.0);
  const double nugget = kNuggetShare * variance_ + kNuggetVariance;
  const double conditional = std::max(variance_ - row.head(size_).squaredNorm(), 0.0) + nugget;
  novel_ = size_ == 0 || conditional > kLeastNovelty * nugget;
  row[size_] = std::sqrt(conditional);
  weights_.head(size_ + 1) = row.transpose() / row.norm();
  carried_.row(size_).setZero();
}

void ErrorPath::leave() noexcept {
  if (novel_ && ++size_ == factor_.rows()) forget_oldest();
}

void ErrorPath::start_reverse() {
  by_points_.setZero(size_ + 1, points_.cols());
  by_whitened_.setZero(size_ + 1, whitened_.cols());
  by_factor_.setZero(size_ + 1, size_ + 1);
}

void ErrorPath::reverse(const Vector& by_weights, double* by_x) {
  const Index m = size_, D = points_.cols();
  const Vector row = factor_.row(m).head(m + 1);
  const Vector by_row = by_factor_.row(m).head(m + 1).transpose() +
                        (by_weights - weights() * weights().dot(by_weights)) / row.norm();

  // Through the Cholesky step, to the point's posterior covariances with earlier ones and itself.
  const double by_conditional = 0.5 * by_row[m] / row[m];
  const double by_difference = variance_ > row.head(m).squaredNorm() ? by_conditional : 0;
  Vector by_covariance = by_row.head(m) - 2 * by_difference * row.head(m);
  factor_.topLeftCorner(m, m).triangularView<Eigen::Lower>().transpose().solveInPlace(
      by_covariance);
  by_whitened_.row(m) += 2 * (by_difference + kNuggetShare * by_conditional) * whitened_.row(m);
  for (Index k = 0; k < m; ++k) {
    const double by = by_covariance[k], by_prior = by * prior_covariance(k);
    by_factor_.row(k).head(k + 1) -= by * row.head(k + 1).transpose();
    by_whitened_.row(k) += by * whitened_.row(m);
    by_whitened_.row(m) += by * whitened_.row(k);
    by_points_.row(k) += by_prior * (points_.row(m) - points_.row(k));
    by_points_.row(m) -= by_prior * (points_.row(m) - points_.row(k));
  }

  // Through its kernels with the data, to the point.
  Buffer by_kernel(whitened_.cols());
  small::Vec(by_kernel.data(), by_kernel.size()) = -by_whitened_.row(m);
  gp::unwhiten(output_, count_, {by_kernel.data(), by_kernel.data() + count_, 1, 1});
  Vector squares = Vector::Zero(D);
  simd::kernels<simd::Rbf>().add_difference_moments(
      {output_.points->data(), count_, D, count_}, {&points_(m, 0), 1, D, 1},
      output_.inverse_lengthscales.data(), {by_kernel.data(), count_, 1, count_},
      {&by_points_(m, 0), 1, D, 1}, squares.data());
  small::Vec(by_x, D) +=
      by_points_.row(m).transpose().cwiseProduct(output_.inverse_lengthscales.cwiseAbs2());
  for (RowMatrix* by : {&by_points_, &by_whitened_, &by_factor_}) by->row(m).setZero();
}

/// Without its first row the factor has one diagonal too many. Rotations of the variables clear it,
/// and leave the last variable with no part in any remembered error.
void ErrorPath::forget_oldest() noexcept {
  --size_;
  for (Index k = 0; k < size_; ++k) {
    points_.row(k) = points_.row(k + 1);
    whitened_.row(k) = whitened_.row(k + 1);
    factor_.row(k).head(k + 2) = factor_.row(k + 1).head(k + 2);
  }
  for (Index k = 0; k < size_; ++k) {
    Eigen::JacobiRotation<double> rotation;
    rotation.makeGivens(factor_(k, k), factor_(k, k + 1));
    factor_.middleRows(k, size_ - k).applyOnTheRight(k, k + 1, rotation);
    carried_.applyOnTheLeft(k, k + 1, rotation.transpose());
  }
}

ErrorPaths::ErrorPaths(const gp::Model& source, Index paths, Index steps, Index width)
    : model(source),
      used_(paths),
      x_(kPanel * model.D, 0.0),
      kernel_(kPanel * model.count),
      scratch_(kPanel * model.count) {
  if (model.capacity > 0) {
    Status::invalid("persistent errors need a model that stays as it is: take a snapshot").raise();
  }
  paths_.reserve(paths * model.E);
  for (Index k = 0; k < paths * model.E; ++k) paths_.emplace_back(model, k % model.E, steps, width);
}

void ErrorPaths::clear() noexcept {
  for (ErrorPath& path : paths_) path.clear();
}

void ErrorPaths::visit(const double* x, double* means) noexcept {
  const Index D = model.D, E = model.E, count = model.count;
  small::Mat(x_.data(), kPanel, D).topRows(used_) = Eigen::Map<const RowMatrix>(x, used_, D);
  const small::ConstMat kernel(kernel_.data(), kPanel, count);
  for (Index e = 0; e < E; ++e) {
    const gp::Output& output = model.outputs[e];
    simd::kernels<simd::Rbf>().matrix(
        {x_.data(), kPanel, D, kPanel}, {output.points->data(), count, D, count},
        output.inverse_lengthscales.data(), {kernel_.data(), kPanel, count, kPanel});
    for (Index k = 0; means && k < used_; ++k) {
      means[k * E + e] =
          model.parameters.prior_mean[e] +
          model.parameters.signal_std[e] * kernel.row(k).dot(output.beta.head(count));
    }
    gp::whiten(output, count, {kernel_.data(), scratch_.data(), used_, kPanel},
               [&](double sign, const double* z) {
                 for (Index k = 0; k < used_; ++k) {
                   small::Vec((*this)(k, e).whitened() + (sign > 0 ? 0 : count), count) =
                       small::ConstMat(z, kPanel, count).row(k);
                 }
               });
    for (Index k = 0; k < used_; ++k) (*this)(k, e).visit(x + k * D);
  }
}

}  // namespace gaussprop::loops
