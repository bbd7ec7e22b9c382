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
constexpr double kOwnShare = 1e-8, kOwnVariance = 1e-13;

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

double ErrorPath::covariance(Index point) const noexcept {
  const auto a = whitened_.row(point), b = whitened_.row(size_);
  const Index rest = a.size() - count_;
  const double distance = (points_.row(point) - points_.row(size_))
                              .cwiseProduct(output_.inverse_lengthscales.transpose())
                              .squaredNorm();
  return std::exp(-0.5 * distance) - a.head(count_).dot(b.head(count_)) +
         a.tail(rest).dot(b.tail(rest));
}

void ErrorPath::visit(const double* x) noexcept {
  std::copy_n(x, points_.cols(), &points_(size_, 0));
  auto row = factor_.row(size_).head(size_ + 1);
  for (Index k = 0; k < size_; ++k) {
    row[k] = (covariance(k) - factor_.row(k).head(k).dot(row.head(k))) / factor_(k, k);
  }
  variance_ = std::max(covariance(size_), 0.0);
  const double own = kOwnShare * variance_ + kOwnVariance;
  const double fresh = std::max(variance_ - row.head(size_).squaredNorm(), 0.0) + own;
  novel_ = size_ == 0 || fresh > 4 * own;
  row[size_] = std::sqrt(fresh);
  weights_.head(size_ + 1) = row.transpose() / row.norm();
  carried_.row(size_).setZero();
}

void ErrorPath::leave() noexcept {
  if (novel_ && ++size_ == factor_.rows()) forget_oldest();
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
      spare_(kPanel * model.count) {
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
    gp::whiten(output, count, {kernel_.data(), spare_.data(), used_, kPanel},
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
