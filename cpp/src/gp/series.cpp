#include "gp/series.hpp"

#include <algorithm>
#include <cmath>

namespace gaussprop::gp {

using small::ConstVec;
using small::Mat;
using small::Vec;

namespace {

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
  power_size_ = simd::kPowerBlock *
                (D + 1 + monomials_->total(most / 2, D) + monomials_->total((most - 1) / 2, D));
  scratch_size_ = simd::padded(power_size_ + model.room() * D + 4 * simd::padded(D + 1) * (D + 1));
  places_size_ = simd::padded(monomials_->total((most + 1) / 2, D));
  places_ = arena.take_indices(threads * places_size_);
  slopes_size_ = derivatives ? monomials_->start(most) * simd::padded(D) : 0;
  slopes_ = arena.take(model.E * slopes_size_);
  basis_ = arena.take(D * D);
  inverse_basis_ = arena.take(D * D);
  weights_ = arena.take(terms_);
  coefficients_ = arena.take(model.E * terms_);
  curvatures_ = arena.take(model.E * simd::padded(D * D));
  smoothing_ = arena.take(simd::kSmoothed * (terms_ + D * D));
  scratch_ = arena.take(threads * scratch_size_);
  tails_ = SeriesTails(model, arena);
}

int Series::choose(const GaussianInput& input, bool derivatives) noexcept {
  if (monomials_->degree() < 2) return 0;
  rank_ = input.rank();
  derivatives_ = derivatives;
  variables_ = derivatives ? model_->D : rank_;
  const int degree = tails_.lowest_degree(input, derivatives, monomials_->degree());
  const double direct = direct_work(model_->count, model_->D, model_->E) * (derivatives ? 2 : 1);
  if (degree == 0 || work(degree, derivatives) > direct) return 0;
  degree_ = degree;
  if (derivatives) set_basis(input);
  return degree;
}

/// In multiply-adds, of which a vector does about eight for the price of one scalar step.
double Series::work(int degree, bool derivatives) const noexcept {
  const double v = static_cast<double>(variables_), E = static_cast<double>(model_->E);
  const double terms = static_cast<double>(monomials_->total(degree, variables_));
  const double inner = static_cast<double>(monomials_->total(degree - 2, variables_));
  const double each = 8000 + terms * (2.2 * model_->count + (derivatives ? 260 : 150));
  const double groups = std::ceil(E / simd::kSmoothed);
  return E * each + groups * inner * 8 * v * (v + 1) +
         0.5 * E * (E - 1) * (terms * 8 + (derivatives ? inner * 6 * v * (v + 8) : 0));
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
  small::solve_right(inverse, triangle);
  for (Index k = 0; k < D; ++k) Mat(inverse_basis_, D, D).col(pivots[k]) = inverse.col(k);
}

void Series::expand(const Spread& spread, const Expectation& output, int thread) noexcept {
  const Index D = model_->D, v = variables_, count = model_->count;
  const Vector& scale = output.output().inverse_lengthscales;
  double* power_work = scratch_ + thread * scratch_size_;
  double* z = power_work + power_size_;
  double* small = z + count * D;

  // E[f(m + U t + noise)] = exp(-t' P t / 2) times the sum over points of beta q exp(z't).
  Mat scaled(small, D, v), p(curvature(output.index()), v, v);
  if (derivatives_) {
    Mat map(small + D * D, D, 1 + D);
    const Mat basis(basis_, D, D);
    map.col(0).setZero();
    const Mat to_z(map.data() + D, D, D);
    small::multiply(basis.transpose(), output.slope_map(), to_z);
    scaled = scale.asDiagonal() * basis;
    small::multiply(to_z, scaled, p);
    simd::kernels<simd::Points>().transform(count, map.data(), D, 1 + D, output.points().nu, z);
  } else {
    small::multiply(spread.whitening(), spread.g(), p);
  }

  double* sums = coefficients(output.index());
  std::fill_n(sums, monomials_->total(degree_, v), 0.0);
  simd::kernels<simd::Powers>().add_sums({count, v, degree_, derivatives_ ? z : output.points().z,
                                          output.points().beta_q, monomials_->counts(),
                                          monomials_->counts_stride(), power_work,
                                          places_ + thread * places_size_, sums});
}

void Series::finish() noexcept {
  const Monomials& all = *monomials_;
  const Index E = model_->E;
  simd::Smoothing job{variables_,
                      degree_,
                      all.counts(),
                      all.times_quadratics(),
                      all.counts_stride(),
                      all.count(2, model_->D),
                      all.starts(),
                      all.factorials(),
                      all.inverse_factorials(),
                      {},
                      {},
                      smoothing_};
  for (Index first = 0; first < E; first += simd::kSmoothed) {
    for (Index lane = 0; lane < simd::kSmoothed; ++lane) {
      const Index output = std::min(first + lane, E - 1);
      job.curvatures[lane] = curvature(output);
      job.series[lane] = coefficients(output);
    }
    simd::kernels<simd::Powers>().smooth(job);
  }
  for (Index output = 0; derivatives_ && output < E; ++output) set_slopes(output);
}

void Series::set_slopes(Index output) noexcept {
  const Index D = model_->D;
  Mat shifted(slopes(output), simd::padded(D), monomials_->start(degree_));
  const double* own = coefficients(output);
  shifted.setZero();
  for (Index d = 0; d < D; ++d) {
    const std::int32_t* once = monomials_->times(d);
    for (Index alpha = 0; alpha < shifted.cols(); ++alpha) shifted(d, alpha) = own[once[alpha]];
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

  small::multiply(second, inverse, half);
  small::multiply(inverse.transpose(), half, second);
  for (Index d = 0; d < D; ++d) {
    out.mean[d] = inverse.col(d).dot(gradient.head(D));
    for (Index e = 0; e <= d; ++e) {
      out.cov[d * D + e] = out.cov[e * D + d] = 0.5 * second(d, e);
    }
  }
}

}  // namespace gaussprop::gp
