#include "gp/pair.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "gp/variance.hpp"

namespace gaussprop::gp {

using simd::kPanel;
using simd::PairForm;
using small::ConstMat;
using small::ConstVec;
using small::Mat;
using small::Vec;

/// The most that the rounding of the linear terms may come to, as a share of the variance, for them
/// to go through the pair weights. Errors are typically a tenth of that estimate, which is no
/// bound.
constexpr double kLinearRounding = 1e-10;
/// The same for derivatives, as a share of the one along the output's flattest input.
constexpr double kDerivativeRounding = 1e-7;

Pair::Pair(const Model& model, bool derivatives, Arena& arena) : count_(model.room()), D_(model.D) {
  const Index D = D_, extra = derivatives ? 1 : 0, stride = simd::padded(1 + D);
  for (Side& side : sides_) {
    side.distance_map = arena.take(2 * D * (1 + D));
    side.own = {arena.take(count_ * 2 * D), arena.take(count_ / kPanel), arena.take(count_),
                arena.take(count_)};
    side.offset = arena.take(count_);
    side.sums = arena.take(1 + D);
  }
  root_ = arena.take(D * D);
  work_ = arena.take(6 * (1 + D) * (1 + D));
  solved_ = arena.take(count_ * stride);
  corrected_ = arena.take(model.outputs[0].correction.data() ? count_ * stride : 0);
  gram_ = arena.take((1 + D) * stride);
  row_margins_ = arena.take(extra * count_ * (1 + D));
  col_margins_ = arena.take(extra * count_);
  margin_work_ = arena.take(extra * count_ * kPanel);
}

double Pair::covariance(const PairOf& pair, const PairPart& part) noexcept {
  // Outputs are independent at a known input.
  if (pair.spread.g().cols() == 0 && &pair.i != &pair.j) return 0;
  const simd::PairLoop loop = prepare(pair, part, false);
  const double total = (has_variance_ ? 2 : 1) * simd::kernels<simd::Pairs>().sum(loop);
  return part.low_rank ? total + low_rank_mean() + low_rank_variance() : total;
}

simd::PairLoop Pair::prepare(const PairOf& pair, const PairPart& part, bool derivatives) noexcept {
  const Expectation &i = pair.i, &j = pair.j;
  spread_ = pair.spread;
  const Index D = D_, r = rank_ = spread_.g().cols();
  count_ = i.count();
  diagonal_ = &i == &j;
  has_variance_ = diagonal_ && i.output().factor.data();
  for (const bool side : {false, true}) {
    sides_[side].source = side ? &j : &i;
    sides_[side].map = spread_.map(side).data();
  }

  const bool products = prepare_products(rows()) && (diagonal_ || prepare_products(cols()));
  // A known input has no linear terms, but no loop to sum the margins in either.
  const bool whole =
      part.shortcuts && products &&
      (r == 0 ? !derivatives
              : allows_whole(rows(), derivatives) && allows_whole(cols(), derivatives));
  form_ = !products ? PairForm::distance : whole ? PairForm::whole_product : PairForm::product;
  if (!products) {
    spread_.precision_root({root_, D, D}, work_);
    prepare_distances(sides_[0], j.output().inverse_lengthscales, 1);
    prepare_distances(sides_[1], i.output().inverse_lengthscales, -1);
  }
  one_column_ = products ? whole : !derivatives;
  loop_solves_ = has_variance_ && one_column_ && part.low_rank && part.last_row == count_ &&
                 !i.output().correction.data();
  if (has_variance_ && one_column_) std::copy_n(rows().weight, count_, solved_);
  const auto view = [&](const Side& side) {
    return simd::PairSide{side.own.a, has_variance_ ? side.weight : side.beta_weight,
                          side.own.reach, side.offset};
  };
  return {form_,
          count_,
          i.filled(),
          products ? r : 2 * D,
          part.first_row,
          part.last_row,
          view(rows()),
          view(products ? cols() : sides_[1]),
          has_variance_ ? i.output().pair_weights.data() : nullptr,
          part.shortcuts,
          loop_solves_ ? i.output().factor.data() : nullptr,
          solved_};
}

/// False if the side's points lie too far apart for the product form, which would overflow.
bool Pair::prepare_products(Side& side) noexcept {
  const Expectation& source = *side.source;
  // Each side takes the share of the constant that keeps its w at most 1.
  side.tilted = simd::kernels<simd::Points>().tilt(
      count_, D_, rank_, source.points(), source.output().beta.data(), side.map,
      0.5 * source.log_det() - 0.25 * spread_.log_det(), side.own);
  side.weight = side.own.w;
  side.beta_weight = side.own.beta_w;
  const double reach = *std::max_element(side.own.reach, side.own.reach + count_ / kPanel);
  return reach * reach <= simd::kNegligible;
}

/// Whether the terms linear in x may go through the pair weights with the rest. Their rounding
/// there must be negligible beside the part of the output's variance that is linear in the input.
/// Derivatives also see the directions in which the input has no width.
bool Pair::allows_whole(const Side& side, bool derivatives) const noexcept {
  const Output& output = side.source->output();
  const double weights = output.beta_squared + (has_variance_ ? output.inverse_trace : 0);
  const double rounding = std::numeric_limits<double>::epsilon() * weights;
  if (derivatives &&
      rounding > kDerivativeRounding * side.source->first_moment().cwiseAbs2().minCoeff())
    return false;
  return rounding * side.tilted.heaviest <
         kLinearRounding * side.source->whitened_cross().squaredNorm();
}

void Pair::prepare_distances(Side& side, const Vector& other, double sign) noexcept {
  const Index D = D_;
  const simd::Sighting& points = side.source->points();
  const Vector& own = side.source->output().inverse_lengthscales;
  Mat map(side.distance_map, 2 * D, 1 + D);
  map.setZero();
  for (Index d = 0; d < D; ++d) {
    const double unit = std::sqrt(0.5) / spread_.scale()[d];
    map(d, 1 + d) = other[d] * unit;
    map.col(1 + d).tail(D) = sign * own[d] * unit * Mat(root_, D, D).row(d);
  }
  simd::kernels<simd::Points>().transform(count_, map.data(), 2 * D, 1 + D, points.nu, side.own.a);
  Vec(side.offset, count_) = -ConstVec(points.log_q, count_).array() - 0.25 * spread_.log_det();
  side.weight = points.q;
  side.beta_weight = points.beta_q;
  side.tilted = {};
}

/// What the loop leaves out of the covariance of the two posterior means.
double Pair::low_rank_mean() noexcept {
  const Index D = D_;
  const Side &a = rows(), &b = cols();
  const double gained =
      a.tilted.gain * (b.source->mean() + b.tilted.gain) + b.tilted.gain * a.source->mean();
  if (form_ == PairForm::whole_product) return gained;
  for (Side* side = &rows(); side <= &cols(); ++side) {
    simd::kernels<simd::Points>().sum_outer(count_, side->source->points().nu, 1 + D,
                                            side->beta_weight, 1, side->sums);
  }
  if (form_ == PairForm::distance) return 0;
  Vec left(work_, rank_), right(work_ + D, rank_);
  left = ConstMat(a.map, rank_, D).lazyProduct(ConstVec(a.sums + 1, D));
  right = ConstMat(b.map, rank_, D).lazyProduct(ConstVec(b.sums + 1, D));
  return left.dot(right) + gained;
}

/// What the loop leaves out of the expected posterior variance. These terms are the largest, and
/// lose far fewer digits through L^-1 than through W.
double Pair::low_rank_variance() noexcept {
  if (!has_variance_) return 0;
  const Index D = D_, stride = simd::padded(1 + D);
  const Side& side = rows();
  if (loop_solves_) return 1 - ConstVec(solved_, count_).squaredNorm();
  if (one_column_) {
    return 1 - whitened_square(side.source->output(), count_, {solved_, corrected_, 1, 1});
  }
  simd::kernels<simd::Points>().weighted_rows(count_, side.source->points().nu, 1 + D, side.weight,
                                              solved_);
  Mat gram(gram_, stride, 1 + D);
  gram.setZero();
  whiten(side.source->output(), count_, {solved_, corrected_, 1 + D, stride},
         [&](double sign, const double* z) {
           simd::kernels<simd::Triangles>().add_gram(sign, z, count_, 1 + D, stride, gram_);
         });
  if (form_ == PairForm::distance) return 1 - gram(0, 0);
  const ConstMat map(side.map, rank_, D);
  return 1 - gram(0, 0) -
         gram.block(1, 1, D, D).cwiseProduct(map.transpose().lazyProduct(map)).sum();
}

}  // namespace gaussprop::gp
