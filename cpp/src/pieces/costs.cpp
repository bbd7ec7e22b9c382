#include <cmath>

#include "base/checks.hpp"
#include "pieces/covariance.hpp"
#include "pieces/node.hpp"

namespace gaussprop::pieces {
namespace {

/// A squared distance (x - target)' W (x - target), with W = R R'.
struct Distance {
  Vector target;
  RowMatrix weights, root;
};

class Quadratic final : public Evaluator {
 public:
  explicit Quadratic(const Distance& distance)
      : Evaluator(distance.target.size(), 1),
        distance_(distance),
        gap_(D),
        pull_(D),
        spread_(D),
        ws_(D, D) {}

  Status forward(const double* in, double* tape) noexcept override {
    const Packed x(in, D);
    Packed y(tape, 1, D);
    prepare(x);
    y.mean[0] = ws_.trace() + gap_.dot(pull_);
    y.cov(0, 0) = 2 * ws_.cwiseProduct(ws_.transpose()).sum() + 4 * pull_.dot(spread_);
    y.slope = 2 * pull_;
    return {};
  }

  Status backward(const double* in, const double*, const double* cotangent,
                  double* gradient) noexcept override {
    const Packed x(in, D), by_y(cotangent, 1, D);
    const RowMatrix& w = distance_.weights;
    const double by_mean = by_y.mean[0], by_variance = by_y.cov(0, 0);
    Packed by_x(gradient, D);
    prepare(x);
    spread_ = 2 * by_mean * gap_ + 8 * by_variance * spread_ + 2 * by_y.slope.col(0);
    by_x.mean = w.lazyProduct(spread_);
    by_x.cov =
        by_mean * w + 4 * by_variance * (ws_.lazyProduct(w) + pull_.lazyProduct(pull_.transpose()));
    return {};
  }

 private:
  void prepare(const Packed<const double>& x) noexcept {
    gap_ = x.mean - distance_.target;
    pull_ = distance_.weights.lazyProduct(gap_);
    spread_ = x.cov.lazyProduct(pull_);
    ws_ = distance_.weights.lazyProduct(x.cov);
  }

  const Distance& distance_;
  Vector gap_, pull_, spread_;
  RowMatrix ws_;
};

/// With q_k the expectation of exp(-k distance / 2), the mean is 1 - q_1 and the variance is
/// q_2 - q_1^2.
class Saturating final : public Evaluator {
 public:
  explicit Saturating(const Distance& distance)
      : Evaluator(distance.target.size(), 1),
        distance_(distance),
        r_(distance.root.cols()),
        covariance_(r_),
        gap_(D),
        turned_(D),
        whitened_(r_),
        half_(D, r_),
        inner_(r_, r_),
        g_(r_, r_),
        l_(r_, r_) {
    for (Power& power : powers_) power = {0, 0, Vector(D), RowMatrix(D, D)};
  }

  Status forward(const double* in, double* tape) noexcept override {
    const Packed x(in, D);
    Packed y(tape, 1, D);
    prepare(x);
    const auto& [one, two] = powers_;
    // log q_2 - 2 log q_1, with the two squared distances subtracted in closed form.
    turned_ = x.cov.lazyProduct(two.pull);
    const double excess = one.log_det - 0.5 * two.log_det + 0.5 * one.pull.dot(turned_);
    y.mean[0] = -std::expm1(one.log_q);
    y.cov(0, 0) = -std::exp(two.log_q) * std::expm1(-std::max(excess, 0.0));
    y.slope = std::exp(one.log_q) * one.pull;
    return {};
  }

  Status backward(const double* in, const double*, const double* cotangent,
                  double* gradient) noexcept override {
    const Packed x(in, D), by_y(cotangent, 1, D);
    Packed by_x(gradient, D);
    prepare(x);
    const auto& [one, two] = powers_;
    const double q = std::exp(one.log_q), by_variance = by_y.cov(0, 0);
    turned_ = q * one.precision.lazyProduct(by_y.slope.col(0));
    by_x.mean = turned_;
    by_x.cov = -turned_.lazyProduct(one.pull.transpose());
    const auto add = [&](const Power& power, double by_log_q) {
      by_x.mean -= by_log_q * power.pull;
      by_x.cov +=
          0.5 * by_log_q * (power.pull.lazyProduct(power.pull.transpose()) - power.precision);
    };
    add(one, q * (one.pull.dot(by_y.slope.col(0)) - by_y.mean[0] - 2 * q * by_variance));
    add(two, std::exp(two.log_q) * by_variance);
    symmetrise(by_x.cov);
    return {};
  }

 private:
  struct Power {
    double log_det, log_q;
    Vector pull;          ///< precision (mean - target).
    RowMatrix precision;  ///< (cov + (k W)^-1)^-1.
  };

  void prepare(const Packed<const double>& x) noexcept {
    const RowMatrix& root = distance_.root;
    gap_ = x.mean - distance_.target;
    half_ = x.cov.lazyProduct(root);
    inner_ = root.transpose().lazyProduct(half_);
    const small::ConstMat f = covariance_.factor(inner_.data());
    small::Mat g(g_.data(), f.cols(), r_), l(l_.data(), r_, r_);
    for (int k = 1; k <= 2; ++k) {
      Power& power = powers_[k - 1];
      g = std::sqrt(k) * f.transpose();
      power.log_det = small::factor_identity_plus(g, l);
      half_ = std::sqrt(k) * root;
      small::solve_right_transposed({half_.data(), D, r_}, l);
      whitened_ = half_.transpose().lazyProduct(gap_);
      power.log_q = -0.5 * (power.log_det + whitened_.squaredNorm());
      power.pull = half_.lazyProduct(whitened_);
      power.precision = half_.lazyProduct(half_.transpose());
    }
  }

  const Distance& distance_;
  Index r_;
  Covariance covariance_;
  Vector gap_, turned_, whitened_;
  Matrix half_, inner_, g_, l_;
  Power powers_[2];
};

template <class Cost>
Piece cost(const char* kind, const ArrayView& target, const ArrayView& weights) {
  const Index D = target.size();
  require_width("the entries of target", D);
  require_finite("target", target);
  require_finite("weights", weights);
  const Array centre = broadcast("target", target, {D}, "with one entry for each input");
  const std::string reason = "to match target";
  Array square(Shape{D, D});
  if (weights.shape.rank() < 2) {
    Rows(square.data(), D, D).diagonal() =
        ConstValues(broadcast("weights", weights, {D}, reason).data(), D);
  } else {
    require_shape("weights", weights, {D, D}, reason);
    square = Array(weights);
  }
  Covariance covariance(D);
  Vector checked(gaussian_size(D));
  if (!covariance.check(centre.data(), square.data(), checked.data()).ok()) {
    Status::invalid("weights must be symmetric and positive semi-definite").raise();
  }
  const Packed both(checked.data(), D);
  Distance distance{both.mean, both.cov, covariance.factor(both.cov.data())};
  if (distance.root.cols() == 0) distance.root.setZero(D, 1);
  return finish({{kind, {{"target", centre}, {"weights", square}}}, D, 1, [distance](const Mode&) {
                   return std::make_unique<Cost>(distance);
                 }});
}

}  // namespace

Piece quadratic_cost(const ArrayView& target, const ArrayView& weights) {
  return cost<Quadratic>("quadratic_cost", target, weights);
}

Piece saturating_cost(const ArrayView& target, const ArrayView& weights) {
  return cost<Saturating>("saturating_cost", target, weights);
}

}  // namespace gaussprop::pieces
