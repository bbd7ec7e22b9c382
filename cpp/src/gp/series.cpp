#include "gp/series.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gaussprop::gp {

using small::ConstVec;
using small::Mat;
using small::Vec;

namespace {

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

/// What an output's tail may reach at worst, with signal_std = 1, given the variance `trace` that
/// the input causes a priori. The bound is the squared norm times the tail of a typical function,
/// and that tail is held to the typical rounding of the pair loop's sum of products of beta.
double allowed_tail(const Output& output, double trace, bool derivatives) {
  const double rounding = kEpsilon * output.beta.squaredNorm();
  const double share = std::clamp(rounding * std::max(output.squared_norm, 1.0), 1e-13, 1e-9);
  // A derivative by the covariance is of order one, in units of the length scales.
  return derivatives ? std::min(10 * share, 1e-9) : 16 * kEpsilon + share * trace;
}

/// The multiply-adds that the pair loop would spend between different outputs.
double direct_work(double points, double D, double E) {
  return 0.5 * E * (E - 1) *
         (points * (points * (D + 10) + 4 * D * D + 200) + 50 * D * D * D + 5000);
}

}  // namespace

Monomials series_monomials(const Model& model) {
  const Index points = model.room(), D = model.D, E = model.E;
  // Past the first limit the pair loop is always cheaper. The second keeps the tables in cache.
  const double even = direct_work(points, D, E) / (E * (points + 40.0));
  return E == 1 ? Monomials() : Monomials(D, static_cast<Index>(std::min(even, 5e4)));
}

Series::Series(const Model& model, int threads, bool derivatives, Arena& arena)
    : model_(&model), monomials_(&model.monomials) {
  const int most = monomials_->degree();
  if (most < 2) return;
  const Index D = model.D;
  terms_ = simd::padded(monomials_->start(most + 1));
  scratch_size_ = simd::padded(simd::power_work(D, most) + model.room() * D + 2 * terms_ +
                               4 * (D + 1) * (D + 1));
  slopes_size_ = derivatives ? monomials_->start(most) * simd::padded(D) : 0;
  slopes_ = arena.take(model.E * slopes_size_);
  basis_ = arena.take(D * D);
  inverse_basis_ = arena.take(D * D);
  weights_ = arena.take(terms_);
  coefficients_ = arena.take(model.E * terms_);
  scratch_ = arena.take(threads * scratch_size_);
  tails_ = arena.take(3 * model.E);
}

int Series::choose(const GaussianInput& input, bool derivatives) noexcept {
  if (monomials_->degree() < 2) return 0;
  rank_ = input.rank();
  derivatives_ = derivatives;
  variables_ = derivatives ? model_->D : rank_;
  const int degree = lowest_degree(input, derivatives, monomials_->degree());
  const double direct = direct_work(model_->count, model_->D, model_->E) * (derivatives ? 2 : 1);
  if (degree == 0 || work(degree, derivatives) > direct) return 0;
  degree_ = degree;
  if (derivatives) set_basis(input);
  return degree;
}

/// Zero if no degree up to `most` will do.
int Series::lowest_degree(const GaussianInput& input, bool derivatives, int most) noexcept {
  const Index D = model_->D, E = model_->E;
  // With H = G'G, the prior's variance e_k at degree k obeys e_0 <= 1 and
  // (k + 1) e_(k+1) <= (tr H + k 2|H| / (1 + 2|H|)) e_k. A function's own is at most its squared
  // norm times that.
  Mat s(scratch_, D, D), state(tails_, 3, E);
  s = input.factor().lazyProduct(input.factor().transpose());
  for (Index e = 0; e < E; ++e) {
    const Output& output = model_->outputs[e];
    const Vector& scale = output.inverse_lengthscales;
    double trace = 0, square = 0;
    for (Index d = 0; d < D; ++d) {
      trace += s(d, d) * scale[d] * scale[d];
      square += (s.col(d).cwiseProduct(scale) * scale[d]).squaredNorm();
    }
    const double norm = 2 * std::sqrt(square);
    state.col(e) << trace, norm / (1 + norm),
        std::max(output.squared_norm, 1.0) / allowed_tail(output, trace, derivatives);
  }
  // Derivatives by the covariance reach two degrees beyond the terms that they sum.
  const int beyond = derivatives ? 2 : 0;
  for (int k = 0; k + beyond <= most; ++k) {
    double worst = 0, second = 0;
    for (Index e = 0; e < E; ++e) {
      const double trace = state(0, e), norm = state(1, e);
      state(2, e) *= (trace + norm * k) / (k + 1);
      double ratio = std::max(norm, (trace + norm * (k + 1)) / (k + 2)), tail = state(2, e);
      if (derivatives) {
        // Two derivatives multiply the terms of degree k by at most 2 (2k + 3), in all.
        ratio *= (2.0 * k + 7) / (2.0 * k + 5);
        tail *= 2 * (2 * k + 5);
      }

      const double excess = ratio < 1 && std::isfinite(tail) ? tail / (1 - ratio) : 1e100;
      second = std::max(second, std::min(worst, excess));
      worst = std::max(worst, excess);
    }
    // By Cauchy and Schwarz, a pair's tail is at most the geometric mean of its outputs'.
    if (k + beyond >= 2 && worst < 1e100 && worst * second <= 1) return k + beyond;
  }
  return 0;
}

/// In multiply-adds, of which a vector does about eight for the price of one scalar step.
double Series::work(int degree, bool derivatives) const noexcept {
  const double v = static_cast<double>(variables_), E = static_cast<double>(model_->E);
  const double terms = static_cast<double>(monomials_->total(degree, variables_));
  const double inner = static_cast<double>(monomials_->total(degree - 2, variables_));
  const double each =
      terms * (2.0 * model_->count + (derivatives ? 240 : 130)) + inner * 9 * v * (v + 1);
  return E * each + 0.5 * E * (E - 1) * (terms * 8 + (derivatives ? inner * 6 * v * (v + 8) : 0));
}

void Series::set_basis(const GaussianInput& input) noexcept {
  const Index D = model_->D;
  const Vector& unit = model_->shortest;
  const Index* pivots = input.pivots();
  // The factor with its pivots scaled to one unit, and completed, is well conditioned whatever v
  // is.
  Mat basis(basis_, D, D);
  Vec variance(scratch_, D);
  basis.setZero();
  variance.setZero();
  for (Index k = 0; k < D; ++k) {
    if (k < rank_) {
      const double spread = input.factor()(pivots[k], k) / unit[pivots[k]];
      basis.col(k) = input.factor().col(k) / spread;
      variance[k] = spread * spread;
    } else {
      basis(pivots[k], k) = unit[pivots[k]];
    }
  }
  weights_[0] = 1;
  for (int k = 1; k <= degree_; ++k) {
    for (Index d = 0; d < variables_; ++d) {
      const Index size = monomials_->count(k - 1, d + 1);
      Vec(weights_ + monomials_->start(k) + monomials_->count(k, d), size) =
          variance[d] * ConstVec(weights_ + monomials_->start(k - 1), size);
    }
  }
  for (int k = 2; k <= degree_; ++k) {
    const Index first = monomials_->start(k), size = monomials_->count(k, variables_);
    Vec(weights_ + first, size).array() *=
        ConstVec(monomials_->inverse_factorials() + first, size).array();
  }
  Mat triangle(scratch_, D, D), inverse(scratch_ + D * D, D, D);
  for (Index k = 0; k < D; ++k) triangle.row(k) = basis.row(pivots[k]);
  inverse.setIdentity();
  small::divide(inverse, triangle);
  for (Index k = 0; k < D; ++k) Mat(inverse_basis_, D, D).col(pivots[k]) = inverse.col(k);
}

void Series::expand(const GaussianInput& input, const Expectation& output, int thread) noexcept {
  const Index D = model_->D, v = variables_, count = model_->count;
  const Vector& scale = output.output().inverse_lengthscales;
  double* power_work = scratch_ + thread * scratch_size_;
  double* z = power_work + simd::power_work(D, degree_);
  double *raw = z + count * D, *spare = raw + terms_, *small = spare + terms_;

  // E[f(m + U t + noise)] = exp(-t' P t / 2) times the sum over points of beta q exp(z't).
  Mat scaled(small, D, v), curvature(small + D * D, v, v);
  if (derivatives_) {
    Mat map(small + 2 * D * D, D, 1 + D);
    const Mat basis(basis_, D, D);
    map.col(0).setZero();
    map.rightCols(D) = basis.transpose().lazyProduct(output.slope_map());
    scaled = scale.asDiagonal() * basis;
    curvature = map.rightCols(D).lazyProduct(scaled);
    simd::kernels<simd::Points>().transform(count, map.data(), D, 1 + D, output.points().nu, z);
  } else {
    scaled = scale.asDiagonal() * input.factor();
    curvature = output.whitening().lazyProduct(scaled);
  }

  const auto each_degree = [&](auto use) {
    for (int k = 0; k <= degree_; ++k) use(monomials_->start(k), monomials_->count(k, v));
  };
  each_degree([&](Index first, Index size) { Vec(raw + first, size).setZero(); });
  simd::kernels<simd::Powers>().add_sums({count, v, degree_, derivatives_ ? z : output.points().z,
                                          output.points().beta_q, monomials_->starts(), power_work,
                                          raw});
  each_degree([&](Index first, Index size) {
    Vec(raw + first, size).array() *=
        ConstVec(monomials_->inverse_factorials() + first, size).array();
  });
  smooth(curvature, raw, spare);
  each_degree([&](Index first, Index size) {
    Vec(coefficients(output.index()) + first, size) =
        ConstVec(spare + first, size)
            .cwiseProduct(ConstVec(monomials_->factorials() + first, size));
  });
  if (!derivatives_) return;
  Mat shifted(slopes(output.index()), simd::padded(D), monomials_->start(degree_));
  const double* own = coefficients(output.index());
  shifted.setZero();
  for (Index d = 0; d < D; ++d) {
    const std::int32_t* once = monomials_->times(d);
    for (Index alpha = 0; alpha < shifted.cols(); ++alpha) shifted(d, alpha) = own[once[alpha]];
  }
}

/// out = exp(-t' P t / 2) raw, as polynomials cut at the chosen degree, by Horner's rule.
void Series::smooth(const Mat& curvature, const double* raw, double* out) const noexcept {
  const Index v = variables_;
  const auto reset = [&](int k) {
    std::copy_n(raw + monomials_->start(k), monomials_->count(k, v), out + monomials_->start(k));
  };
  reset(0);
  reset(1);
  for (int step = degree_ / 2; step > 0; --step) {
    const double half = 0.5 / step;
    // Downwards, so that each degree is read before it is overwritten.
    for (int k = degree_ - 2 * step; k >= 0; --k) {
      reset(k + 2);
      const Index first = monomials_->start(k), last = first + monomials_->count(k, v);
      for (Index d = 0; d < v; ++d) {
        for (Index e = 0; e <= d; ++e) {
          const double factor = (e == d ? half : 2 * half) * curvature(e, d);
          const std::int32_t* twice = monomials_->times(d, e);
          for (Index alpha = first; alpha < last; ++alpha) out[twice[alpha]] -= factor * out[alpha];
        }
      }
    }
  }
}

double Series::covariance(Index i, Index j) const noexcept {
  const double* weights = derivatives_ ? weights_ : monomials_->inverse_factorials();
  double total = 0;
  for (int k = degree_; k > 0; --k) {
    const Index first = monomials_->start(k), size = monomials_->count(k, rank_);
    total += ConstVec(coefficients(i) + first, size)
                 .cwiseProduct(ConstVec(weights + first, size))
                 .dot(ConstVec(coefficients(j) + first, size));
  }
  return total;
}

void Series::differentiate(Index i, Index j, int thread, GradientView out) noexcept {
  // The gradients by mean and covariance are the expected gradient and half the expected Hessian
  // of f_i f_j. The coefficients of a derivative of f are those of f, shifted.
  const Index D = model_->D, width = simd::padded(D);
  Vec gradient(scratch_ + thread * scratch_size_, width);
  Mat hessian(gradient.data() + width, width, D), second(hessian.data() + width * D, D, D),
      half(second.data() + D * D, D, D);
  simd::kernels<simd::Powers>().differentiate_product({D,
                                                       monomials_->start(degree_ - 1),
                                                       monomials_->start(degree_),
                                                       monomials_->times(0),
                                                       monomials_->start(monomials_->degree()),
                                                       weights_,
                                                       {coefficients(i), slopes(i)},
                                                       {coefficients(j), slopes(j)},
                                                       gradient.data(),
                                                       hessian.data()});
  second = 0.5 * (hessian.topRows(D) + hessian.topRows(D).transpose());
  const Mat inverse(inverse_basis_, D, D);

  half = second.lazyProduct(inverse);
  for (Index d = 0; d < D; ++d) {
    out.mean[d] = inverse.col(d).dot(gradient.head(D));
    for (Index e = 0; e <= d; ++e) {
      out.cov[d * D + e] = out.cov[e * D + d] = 0.5 * inverse.col(d).dot(half.col(e));
    }
  }
}

}  // namespace gaussprop::gp
