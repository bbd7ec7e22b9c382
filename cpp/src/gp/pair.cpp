#include "gp/pair.hpp"

#include <algorithm>
#include <cmath>

#include "gp/variance.hpp"

namespace gaussprop::gp {

using simd::kPanel;
using simd::PairForm;
using small::ConstVec;
using small::Mat;
using small::Vec;

Pair::Pair(const Model& model, bool derivatives, Arena& arena) : count_(model.room()), D_(model.D) {
  const Index D = D_, extra = derivatives ? 1 : 0, stride = simd::padded(1 + D);
  for (Side& side : sides_) {
    side.map = arena.take(2 * D * (1 + D));
    side.own = {arena.take(count_ * 2 * D), arena.take(count_ / kPanel), arena.take(count_),
                arena.take(count_)};
    side.offset = arena.take(count_);
    side.sums = arena.take(1 + D);
  }
  scale_ = arena.take(D);
  factor_ = arena.take(D * D);
  root_ = arena.take(D * D);
  work_ = arena.take(5 * (1 + D) * (1 + D));
  solved_ = arena.take(count_ * stride);
  corrected_ = arena.take(model.outputs[0].correction.data() ? count_ * stride : 0);
  gram_ = arena.take((1 + D) * stride);
  row_margins_ = arena.take(extra * count_ * (1 + D));
  col_margins_ = arena.take(extra * count_);
  margin_work_ = arena.take(extra * count_ * kPanel);
}

double Pair::covariance(const GaussianInput& input, const Expectation& i, const Expectation& j,
                        const PairPart& part) noexcept {
  // Outputs are independent at a known input.
  if (input.rank() == 0 && &i != &j) return 0;
  const simd::PairLoop loop = prepare(input, i, j, part);
  const double total = (has_variance_ ? 2 : 1) * simd::kernels<simd::Pairs>().sum(loop);
  return part.low_rank ? total + low_rank_mean() + low_rank_variance() : total;
}

double Pair::differentiate(const GaussianInput& input, const Expectation& i, const Expectation& j,
                           const PairPart& part, GradientView out) noexcept {
  const double total = sum_with_margins(prepare(input, i, j, part), part.low_rank, false);
  sum_moments(part.low_rank);
  gradient_from_moments(input, out);
  return total;
}

void Pair::add_adjoint(const GaussianInput& input, const Expectation& i, const Expectation& j,
                       double weight, Adjoint& adjoint) noexcept {
  const Index D = D_, H = 1 + D;
  const auto& kernels = simd::kernels<simd::Points>();
  const Vector &own = i.output().inverse_lengthscales, &beta = i.output().beta;
  sum_with_margins(prepare(input, i, j, {0, count_, true}), true, true);
  for (Index at = 0; at < count_; ++at) {
    adjoint.beta(at, i.index()) += weight * row_margins_[simd::locate(at, H)];
    for (Index d = 0; d < H; ++d) row_margins_[simd::locate(at, H, d)] *= beta[at];
  }

  // Weighted by a term, (x - x_a) / l_i is Gaussian with mean A nu_a + B nu_b and covariance A + I.
  Mat half(root_, D, rank_), a(work_ + 3 * H * H, D, H), b(work_ + 4 * H * H, D, H);
  half = input.factor();
  small::divide_by_transposed(half, {factor_, rank_, rank_});
  a.col(0).setZero();
  a.rightCols(D) = half.lazyProduct(half.transpose());
  a.array().colwise() *= own.array();
  b = a;
  a.rightCols(D).array().rowwise() *= own.transpose().array();
  a.rightCols(D).diagonal().array() -= 1;
  b.rightCols(D).array().rowwise() *= j.output().inverse_lengthscales.transpose().array();

  double *from_a = sides_[0].own.a, *from_b = sides_[1].own.a;
  kernels.transform(count_, a.data(), D, H, i.points().nu, from_a);
  kernels.transform(count_, b.data(), D, H, row_margins_, from_b);
  sum_moments(true);
  const Mat aa(work_, H, H), bb(work_ + H * H, H, H), ab(work_ + 2 * H * H, H, H);
  for (Index d = 0; d < D; ++d) {
    for (Index at = 0; at < count_; ++at) {
      const Index place = simd::locate(at, D, d);
      adjoint.points(at, d) +=
          weight * own[d] * (from_a[place] * row_margins_[simd::locate(at, H)] + from_b[place]);
    }
    const auto form = [&](const Mat& left, const Mat& middle, const Mat& right) {
      return left.row(d).lazyProduct(middle).dot(right.row(d));
    };
    adjoint.log_lengthscales(d, i.index()) +=
        weight *
        (form(a, aa, a) + 2 * form(a, ab, b) + form(b, bb, b) + aa(0, 0) * (a(d, 1 + d) + 1));
  }
}

simd::PairLoop Pair::prepare(const GaussianInput& input, const Expectation& i, const Expectation& j,
                             const PairPart& part) noexcept {
  const Index D = D_, r = rank_ = input.rank();
  count_ = i.count();
  diagonal_ = &i == &j;
  has_variance_ = diagonal_ && i.output().factor.data();
  sides_[0].source = &i;
  sides_[1].source = &j;
  Vec scale(scale_, D);
  scale =
      (i.output().inverse_lengthscales.cwiseAbs2() + j.output().inverse_lengthscales.cwiseAbs2())
          .cwiseSqrt();
  Mat g(work_, D, r);
  g = scale.asDiagonal() * input.factor();
  log_det_ = small::factor_identity_plus(g, {factor_, r, r});

  const bool products =
      prepare_products(input, rows()) && (diagonal_ || prepare_products(input, cols()));
  form_ = products ? PairForm::product : PairForm::distance;
  if (!products) {
    precision_root(input.factor(), scale_, {root_, D, D}, work_);
    prepare_distances(sides_[0], j.output().inverse_lengthscales, 1);
    prepare_distances(sides_[1], i.output().inverse_lengthscales, -1);
  }
  const auto view = [&](const Side& side) {
    return simd::PairSide{side.own.a, has_variance_ ? side.weight : side.beta_weight,
                          side.own.reach, side.offset};
  };
  return {form_,
          count_,
          products ? r : 2 * D,
          part.first_row,
          part.last_row,
          view(rows()),
          view(products ? cols() : sides_[1]),
          has_variance_ ? i.output().pair_weights.data() : nullptr,
          part.shortcuts};
}

/// False if the side's points lie too far apart for the product form, which would overflow.
bool Pair::prepare_products(const GaussianInput& input, Side& side) noexcept {
  const Index D = D_, r = rank_;
  const Expectation& source = *side.source;
  Mat transposed(work_, D, r);
  transposed = source.output().inverse_lengthscales.asDiagonal() * input.factor();
  small::divide_by_transposed(transposed, {factor_, r, r});
  Mat(side.map, r, D) = transposed.transpose();
  // Each side takes the share of the constant that keeps its w at most 1.
  side.gain = simd::kernels<simd::Points>().tilt(
      count_, D, r, source.points(), source.output().beta.data(), side.map,
      0.5 * source.log_det() - 0.25 * log_det_, side.own);
  side.weight = side.own.w;
  side.beta_weight = side.own.beta_w;
  const double reach = *std::max_element(side.own.reach, side.own.reach + count_ / kPanel);
  return reach * reach <= simd::kNegligible;
}

void Pair::prepare_distances(Side& side, const Vector& other, double sign) noexcept {
  const Index D = D_;
  const simd::Sighting& points = side.source->points();
  const Vector& own = side.source->output().inverse_lengthscales;
  Mat map(side.map, 2 * D, 1 + D);
  map.setZero();
  for (Index d = 0; d < D; ++d) {
    const double unit = std::sqrt(0.5) / scale_[d];
    map(d, 1 + d) = other[d] * unit;
    map.col(1 + d).tail(D) = sign * own[d] * unit * Mat(root_, D, D).row(d);
  }
  simd::kernels<simd::Points>().transform(count_, side.map, 2 * D, 1 + D, points.nu, side.own.a);
  Vec(side.offset, count_) = -ConstVec(points.log_q, count_).array() - 0.25 * log_det_;
  side.weight = points.q;
  side.beta_weight = points.beta_q;
  side.gain = 0;
}

/// What the loop leaves out of the covariance of the two posterior means.
double Pair::low_rank_mean() noexcept {
  const Index D = D_;
  for (Side* side = &rows(); side <= &cols(); ++side) {
    simd::kernels<simd::Points>().sum_outer(count_, side->source->points().nu, 1 + D,
                                            side->beta_weight, 1, side->sums);
  }
  if (form_ == PairForm::distance) return 0;
  const Side &a = rows(), &b = cols();
  Vec left(work_, rank_), right(work_ + D, rank_);
  left = Mat(a.map, rank_, D).lazyProduct(ConstVec(a.sums + 1, D));
  right = Mat(b.map, rank_, D).lazyProduct(ConstVec(b.sums + 1, D));
  return left.dot(right) + a.gain * b.source->mean() + b.gain * a.source->mean() + a.gain * b.gain;
}

/// What the loop leaves out of the expected posterior variance. These terms are the largest, and
/// lose far fewer digits through L^-1 than through W.
double Pair::low_rank_variance() noexcept {
  if (!has_variance_) return 0;
  const Index D = D_, stride = simd::padded(1 + D);
  const Side& side = rows();
  simd::kernels<simd::Points>().weighted_rows(count_, side.source->points().nu, 1 + D, side.weight,
                                              solved_);
  Mat gram(gram_, stride, 1 + D);
  gram.setZero();
  whiten(side.source->output(), count_, {solved_, corrected_, 1 + D, stride},
         [&](double sign, const double* z) {
           simd::kernels<simd::Triangles>().add_gram(sign, z, count_, 1 + D, stride, gram_);
         });
  if (form_ == PairForm::distance) return 1 - gram(0, 0);
  const Mat map(side.map, rank_, D);
  return 1 - gram(0, 0) -
         gram.block(1, 1, D, D).cwiseProduct(map.transpose().lazyProduct(map)).sum();
}

/// As the end of covariance, and sets the margins of the terms of E[f_i f_j].
double Pair::sum_with_margins(const simd::PairLoop& loop, bool low_rank,
                              bool without_beta) noexcept {
  const double* row_weight = without_beta ? rows().weight : loop.rows.weight;
  std::fill_n(row_margins_, count_ * (1 + D_), 0.0);
  std::fill_n(col_margins_, count_, 0.0);
  double total =
      (has_variance_ ? 2 : 1) * simd::kernels<simd::Pairs>().sum_with_margins(
                                    loop, {cols().source->points().nu, 1 + D_, row_weight,
                                           row_margins_, col_margins_, margin_work_});
  if (!low_rank) return total;
  total = total + low_rank_mean() + low_rank_variance();
  add_low_rank_margins(without_beta ? rows().weight : rows().beta_weight);
  return total;
}

/// Adds the margins of the terms with exp(x) replaced by 1, which the loop leaves out.
void Pair::add_low_rank_margins(const double* row_weight) noexcept {
  const Index D = D_, stride = simd::padded(1 + D);
  const Side &a = rows(), &b = cols();
  // The loop over a triangle gave half of each sum.
  const double share = has_variance_ ? 0.5 : 1;
  for (Index first = 0; first < count_; first += kPanel) {
    for (Index d = 0; d <= D; ++d) {
      double* margins = row_margins_ + first * (1 + D) + d * kPanel;
      const double sum = share * b.sums[d];
      for (Index k = 0; k < kPanel; ++k) margins[k] += row_weight[first + k] * sum;
    }
  }
  Vec(col_margins_, count_) += share * a.sums[0] * ConstVec(b.beta_weight, count_);
  if (!has_variance_) return;
  unwhiten(a.source->output(), count_, {solved_, corrected_, 1, stride});
  for (Index at = 0; at < count_; ++at) {
    const double margin = share * a.weight[at] * solved_[at * stride];
    row_margins_[simd::locate(at, 1 + D)] -= margin;
    col_margins_[at] -= margin;
  }
}

/// Leaves three matrices at the start of work_: the terms' moments of [1, nu_a] with itself, of
/// [1, nu_b] with itself, and of one with the other.
void Pair::sum_moments(bool low_rank) noexcept {
  const Index D = D_, H = 1 + D;
  const auto& kernels = simd::kernels<simd::Points>();
  const Expectation &i = *rows().source, &j = *cols().source;
  Mat aa(work_, H, H), bb(work_ + H * H, H, H), ab(work_ + 2 * H * H, H, H);
  double* row_sums = margin_work_;
  for (Index first = 0; first < count_; first += kPanel) {
    std::copy_n(row_margins_ + first * H, kPanel, row_sums + first);
  }
  if (diagonal_) {
    Vec(row_sums, count_) = 0.5 * (Vec(row_sums, count_) + Vec(col_margins_, count_));
  }
  kernels.sum_squares(count_, i.points().nu, H, row_sums, aa.data());
  if (diagonal_) {
    bb = aa;
  } else {
    kernels.sum_squares(count_, j.points().nu, H, col_margins_, bb.data());
  }
  kernels.sum_outer(count_, i.points().nu, H, row_margins_, H, ab.data());
  if (has_variance_ && low_rank) {
    ab.bottomRightCorner(D, D) -= 0.5 * Mat(gram_, simd::padded(H), H).block(1, 1, D, D);
  }
}

void Pair::gradient_from_moments(const GaussianInput& input, GradientView out) noexcept {
  const Index D = D_, H = 1 + D;
  const Expectation &i = *rows().source, &j = *cols().source;
  Mat root(root_, D, D), aa(work_, H, H), bb(work_ + H * H, H, H), ab(work_ + 2 * H * H, H, H);
  if (form_ == PairForm::product) precision_root(input.factor(), scale_, root, work_ + 3 * H * H);

  // The terms' moments of p = (p_a + p_b) / scale. The gradient of a term's log by the mean is
  // y = scale P p, and by the covariance it is (y y' - scale P scale) / 2.
  Vec u(work_ + 3 * H * H, D), v(u.data() + D, D), first(v.data() + D, D);
  Mat second(work_ + 4 * H * H, D, D);
  const ConstVec scale(scale_, D);
  u = i.output().inverse_lengthscales.cwiseQuotient(scale);
  v = j.output().inverse_lengthscales.cwiseQuotient(scale);
  const double total = aa(0, 0), whole = has_variance_ ? 2 : 1;
  for (Index a = 0; a < D; ++a) {
    first[a] = u[a] * aa(1 + a, 0) + v[a] * bb(1 + a, 0);
    for (Index b = 0; b < D; ++b) {
      second(b, a) = u[a] * (u[b] * aa(1 + b, 1 + a) + v[b] * ab(1 + a, 1 + b)) +
                     v[a] * (v[b] * bb(1 + b, 1 + a) + u[b] * ab(1 + b, 1 + a));
    }
  }
  Mat precision(aa.data(), D, D), half(bb.data(), D, D);
  precision = root.lazyProduct(root.transpose());
  half = second.lazyProduct(precision);
  half.diagonal().array() -= total;
  for (Index a = 0; a < D; ++a) {
    out.mean[a] = whole * scale[a] * precision.col(a).dot(first);
    for (Index b = 0; b <= a; ++b) {
      out.cov[a * D + b] = out.cov[b * D + a] =
          0.5 * whole * scale[a] * scale[b] * precision.col(a).dot(half.col(b));
    }
  }
}

}  // namespace gaussprop::gp
