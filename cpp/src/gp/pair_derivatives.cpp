// The derivatives of a pair's covariance, from the margins of the pair loop's terms.
#include <algorithm>

#include "base/sizes.hpp"
#include "gp/pair.hpp"
#include "gp/variance.hpp"

namespace gaussprop::gp {

using simd::kPanel;
using simd::PairForm;
using small::ConstVec;
using small::Mat;
using small::Vec;
using Panel = Eigen::Map<Eigen::Matrix<double, kPanel, 1>>;
using ConstPanel = Eigen::Map<const Eigen::Matrix<double, kPanel, 1>>;

namespace {

/// The gradient, from the three matrices of moments at the start of `work`, times `share`. D may be
/// a Size.
template <class Dims>
void combine_moments(Dims D, const double* own, const double* other, const double* scale,
                     const double* precision, double share, double* work, GradientView out) {
  constexpr int kFixed = fixed_size<Dims>(Eigen::Dynamic);
  using Square = Eigen::Matrix<double, kFixed, kFixed>;
  using Column = Eigen::Matrix<double, kFixed, 1>;
  const Index H = 1 + D;
  const Mat aa(work, H, H), bb(work + H * H, H, H), ab(work + 2 * H * H, H, H);
  const Eigen::Map<const Square> P(precision, D, D);

  // The terms' moments of p = (p_a + p_b) / scale. The gradient of a term's log by the mean is
  // y = scale P p, and by the covariance it is (y y' - scale P scale) / 2.
  Eigen::Map<Column> u(work + 3 * H * H, D), v(u.data() + D, D), first(v.data() + D, D);
  Eigen::Map<Square> second(work + 4 * H * H, D, D), half(work, D, D);
  for (Index a = 0; a < D; ++a) {
    u[a] = own[a] / scale[a];
    v[a] = other[a] / scale[a];
    first[a] = u[a] * aa(1 + a, 0) + v[a] * bb(1 + a, 0);
    for (Index b = 0; b <= a; ++b) {
      second(a, b) = second(b, a) = u[a] * (u[b] * aa(1 + b, 1 + a) + v[b] * ab(1 + a, 1 + b)) +
                                    v[a] * (v[b] * bb(1 + b, 1 + a) + u[b] * ab(1 + b, 1 + a));
    }
  }
  const double total = aa(0, 0);
  half = second.lazyProduct(P);
  half.diagonal().array() -= total;
  for (Index a = 0; a < D; ++a) {
    out.mean[a] = share * scale[a] * P.col(a).dot(first);
    for (Index b = 0; b <= a; ++b) {
      out.cov[a * D + b] = out.cov[b * D + a] =
          0.5 * share * scale[a] * scale[b] * P.col(a).dot(half.col(b));
    }
  }
}

}  // namespace

double Pair::differentiate(const PairOf& pair, const PairPart& part, GradientView out) noexcept {
  const double total = sum_with_margins(prepare(pair, part, true), part.low_rank, false);
  sum_moments(part.low_rank);
  gradient_from_moments(out);
  return total;
}

void Pair::add_adjoint(const PairOf& pair, double weight, Adjoint& adjoint) noexcept {
  const Index D = D_, H = 1 + D;
  const auto& kernels = simd::kernels<simd::Points>();
  const Expectation& i = pair.i;
  const Vector& beta = i.output().beta;
  const Vector& own = i.output().inverse_lengthscales;
  sum_with_margins(prepare(pair, {0, count_, true}, true), true, true);
  for (Index at = 0; at < count_; ++at) {
    adjoint.beta(at, i.index()) += weight * row_margins_[simd::locate(at, H)];
    for (Index d = 0; d < H; ++d) row_margins_[simd::locate(at, H, d)] *= beta[at];
  }

  // Weighted by a term, (x - x_a) / l_i is Gaussian with mean A nu_a + B nu_b and covariance A + I.
  Mat a(work_ + 3 * H * H, D, H), b(work_ + 4 * H * H, D, H);
  a.col(0).setZero();
  b.col(0).setZero();
  small::multiply(spread_.map(0).transpose(), spread_.map(0), {a.data() + D, D, D});
  small::multiply(spread_.map(0).transpose(), spread_.map(1), {b.data() + D, D, D});
  a.rightCols(D).diagonal().array() -= 1;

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

/// Adds the margins of the terms with exp(x) replaced by 1, where the loop leaves them out.
void Pair::add_low_rank_margins(const double* row_weight) noexcept {
  const Index H = 1 + D_;
  const Side &a = rows(), &b = cols();
  const bool whole = form_ == PairForm::whole_product;
  for (Side* side = &rows(); whole && side <= &cols(); ++side) {
    side->sums[0] = side->source->mean() + side->tilted.gain;
  }
  // The loop over a triangle gave half of each sum.
  const double share = has_variance_ ? 0.5 : 1;
  for (Index d = 0; d < (whole ? 1 : H); ++d) {
    const double sum = share * b.sums[d];
    for (Index first = 0; first < count_; first += kPanel) {
      Panel(row_margins_ + first * H + d * kPanel) += sum * ConstPanel(row_weight + first);
    }
  }
  Vec(col_margins_, count_) += share * a.sums[0] * ConstVec(b.beta_weight, count_);
  if (has_variance_) subtract_variance_margins();
}

/// The part of those margins that W gives, after low_rank_variance.
void Pair::subtract_variance_margins() noexcept {
  const Index H = 1 + D_;
  const Output& output = rows().source->output();
  for (Index at = 0; !one_column_ && at < count_; ++at) {
    solved_[at] = solved_[at * simd::padded(H)];
    if (output.correction.data()) corrected_[at] = corrected_[at * simd::padded(H)];
  }
  unwhiten(output, count_, {solved_, corrected_, 1, 1});
  Vec margins(solved_, count_);
  margins.array() *= 0.5 * ConstVec(rows().weight, count_).array();
  Vec(col_margins_, count_) -= margins;
  for (Index first = 0; first < count_; first += kPanel) {
    Panel(row_margins_ + first * H) -= ConstPanel(solved_ + first);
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
    Panel(row_sums + first) = ConstPanel(row_margins_ + first * H);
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
  if (has_variance_ && low_rank && !one_column_) {
    ab.bottomRightCorner(D, D) -= 0.5 * Mat(gram_, simd::padded(H), H).block(1, 1, D, D);
  }
}

void Pair::gradient_from_moments(GradientView out) noexcept {
  const Index H = 1 + D_;
  spread_.precision({root_, D_, D_}, work_ + 3 * H * H);
  const double *own = rows().source->output().inverse_lengthscales.data(),
               *other = cols().source->output().inverse_lengthscales.data();
  with_shape(D_, D_, [&](auto D, auto) {
    combine_moments(D, own, other, spread_.scale().data(), root_, has_variance_ ? 2 : 1, work_,
                    out);
  });
}

}  // namespace gaussprop::gp
