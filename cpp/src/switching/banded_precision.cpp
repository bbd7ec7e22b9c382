#include "switching/banded_precision.hpp"

#include <algorithm>

#include "base/checks.hpp"
#include "platform/interrupt.hpp"
#include "switching/covariance.hpp"

namespace gaussprop::switching {
namespace {

using simd::kSchur;

/// Couplings that change a log probability by less than this are left out until f is recomputed.
constexpr double kWeakestCoupling = 1e-3;
/// Rows that agree to this share are equal but for the recursions' rounding. An entry that is
/// near zero is compared with `kSmallEntry` of the row's mean.
constexpr double kSameRow = 1e-10, kSmallEntry = 1e-3;
/// The band is seldom wider than this many responses. If it is, the width doubles.
constexpr Index kFirstBandwidth = 3;
/// Asking for the free memory is a system call, so it is not done for each row.
constexpr Index kRowsPerMemoryCheck = 1024;

void require_room(double numbers, Index frames) {
  require_memory(sizeof(double) * numbers, "the posterior of " + counted(frames, "frame"),
                 "use fewer features or a shared response, or split y into shorter runs");
}

Eigen::Map<const Eigen::ArrayXd> values(const Buffer& buffer) {
  return {buffer.data(), buffer.size()};
}

/// The Cholesky factor of I + diag(sd) B diag(sd).
Matrix pivot_root(const dense::ConstRef& B, const Vector& sd) {
  return cholesky_factor(Matrix::Identity(B.rows(), B.rows()) +
                         sd.asDiagonal() * B * sd.asDiagonal());
}

}  // namespace

void BlockRows::set(Index t, Buffer row) {
  const auto now = values(row);
  if (distinct_.empty() || !((now - values(distinct_.back())).abs() <=
                             kSameRow * (now.abs() + kSmallEntry * now.abs().mean()))
                                .all()) {
    distinct_.push_back(std::move(row));
    repeats_ = 0;
  }
  repeat(t);
}

void BlockRows::repeat(Index t) {
  rows_[t] = distinct_.back().data();
  ++repeats_;
}

BandedPrecision::BandedPrecision(const Decomposition& parts, const Whitening& whitening,
                                 Index frames)
    : parts_(parts),
      kernels_(simd::kernels<simd::Sampler>()),
      frames_(frames),
      lags_(parts.response.lags() + whitening.memory()),
      features_(parts.parameters.features),
      width_(padded(features_)),
      columns_(parts.block_columns()),
      block_(width_ * columns_) {
  filter_response(whitening);
  eliminate(whitening);
  for (Index width = kFirstBandwidth * lags_;; width *= 2) {
    invert_band(width);
    bandwidth_ = std::min(find_bandwidth(width), frames_ - 1);
    // The couplings oscillate as they decay, so a few weak ones prove nothing.
    if (bandwidth_ + lags_ / 2 < width || width >= frames_) break;
  }
}

Matrix BandedPrecision::precision(Index t) const {
  return Stack::map(couplings_[t], features_, parts_.mixing ? features_ : 1);
}

double BandedPrecision::log_determinant() const {
  const Index D = features_;
  const Vector sd = parts_.common[0].col(0).cwiseSqrt();
  double total = 0, own = 0;
  for (Index t = 0; t < frames_; ++t) {
    if (t == 0 || eliminated_[t] != eliminated_[t - 1]) {
      const auto B = Stack::map(eliminated_[t] + kSchur * block_, D, parts_.mixing ? D : 1);
      own = parts_.mixing ? 2 * pivot_root(B, sd).diagonal().array().log().sum()
                          : (B.col(0).array() * sd.array().square()).log1p().sum();
    }
    total += own;
  }
  return total;
}

Buffer BandedPrecision::new_row(Index blocks, const BlockRows& rows) const {
  check_interrupt();
  const Index held = static_cast<Index>(rows.distinct().size());
  if ((held + 1) % kRowsPerMemoryCheck == 0) require_room(2.0 * held * blocks * block_, frames_);
  return Buffer(blocks * block_, 0);
}

void BandedPrecision::subtract_scaled(const double* c, simd::Op side, const double* strip,
                                      Index count, double* out) const {
  if (!parts_.mixing) return kernels_.subtract_scaled(c, strip, count, width_, out);
  dense::add_product(-1, columns(c, width_, width_), side, columns(strip, count * width_, width_),
                     plain, Stack::map(out, width_, count * width_));
}

void BandedPrecision::subtract_dot(const double* a, const double* b, Index count,
                                   double* out) const {
  if (!parts_.mixing) return kernels_.subtract_dot(a, b, count, width_, out);
  dense::add_product(-1, columns(a, count * width_, width_), plain,
                     columns(b, count * width_, width_), transposed,
                     Stack::map(out, width_, width_));
}

void BandedPrecision::filter_response(const Whitening& whitening) {
  const Index L = lags_, filters = static_cast<Index>(whitening.filters().size());
  require_room(2.0 * filters * L * block_, frames_);
  responses_ = Buffer(filters * 2 * L * block_, 0);
  for (Index filter_index = 0; filter_index < filters; ++filter_index) {
    const Vector& filter = whitening.filters()[filter_index];
    auto own = Stack::map(responses_.data() + filter_index * 2 * L * block_, block_, 2 * L);
    for (Index l = 0; l < filter.size(); ++l) {
      const Index given = parts_.response.lags();
      own.middleCols(l, given) += filter[l] * columns(parts_.taps.data(), given, block_);
    }
    own.rightCols(L) = -own.leftCols(L).rowwise().reverse();
  }
  for (Index t = 0; t < frames_; ++t) {
    taps_.push_back(responses_.data() + whitening.filter_index(t) * 2 * L * block_);
  }
}

// Gaussian elimination of u_0, u_1, ... from the precision Sigma_0^-1 + B, with B as in (S5).
void BandedPrecision::eliminate(const Whitening& whitening) {
  const Index L = lags_;
  Buffer factor(block_);

  eliminated_ = BlockRows(frames_);
  for (Index t = 0; t < frames_; ++t) {
    bool steady = eliminated_.repeats() > L;
    for (Index l = 0; steady && l < L; ++l)
      steady = whitening.filter_index(t + l) == whitening.filter_index(t + l - 1);
    if (steady) {
      eliminated_.repeat(t);
      continue;
    }
    Buffer row = new_row(kSchur + L, eliminated_);
    double* const schur = row.data() + kSchur * block_;
    for (Index l = 0; l < L; ++l) {
      if (whitening.filter_index(t + l) == Whitening::kMissing) continue;
      const double* taps = taps_[t + l];
      subtract_scaled(taps + l * block_, transposed, taps + (2 * L - 1 - l) * block_, l + 1, schur);
    }
    for (Index l = 1; l < std::min(L, t + 1); ++l) {
      const double *earlier = eliminated_[t - l], *strip = earlier + (kSchur + l) * block_;
      std::fill_n(factor.data(), block_, 0.0);
      subtract_scaled(earlier + simd::kVariance * block_, plain, strip, 1, factor.data());
      Stack::map(factor.data(), width_, columns_) *= -1;
      subtract_scaled(factor.data(), transposed, strip, L - l, schur);
    }
    condition(row.data());
    eliminated_.set(t, std::move(row));
  }
}

// From B'_tt: V = (Sigma_0^-1 + B'_tt)^-1, and N = (I + B'_tt Sigma_0)^-1.
void BandedPrecision::condition(double* row) const {
  const Index D = features_;
  const auto part = [&](Index i) { return Stack::map(row + i * block_, D, parts_.mixing ? D : 1); };
  auto N = part(simd::kShrinkage), V = part(simd::kVariance);
  const auto B = part(kSchur);
  const auto s = parts_.common[0].col(0);
  if (!parts_.mixing) {
    N = (1 + B.col(0).array() * s.array()).inverse();
    V = N.col(0).cwiseProduct(s);
    return;
  }
  const Vector sd = s.cwiseSqrt();
  const Matrix root = sd.asDiagonal() * inverse_of_root(pivot_root(B, sd)).transpose();
  dense::add_product(1, root, plain, root, transposed, V);
  N.setIdentity();
  dense::add_product(-1, B, plain, V, plain, N);
}

// Takahashi's recursion for a band of an inverse, rewritten so that Sigma_0 may be singular (S7).
void BandedPrecision::invert_band(Index width) {
  const Index L = lags_;
  Buffer scaled(L * block_);
  couplings_ = BlockRows(frames_);
  for (Index t = frames_ - 1; t >= 0; --t) {
    if (couplings_.repeats() > L && eliminated_[t] == eliminated_[t + 1]) {
      couplings_.repeat(t);
      continue;
    }
    Buffer row = new_row(width + 1, couplings_);
    const double* own = eliminated_[t];
    subtract_scaled(own + simd::kShrinkage * block_, plain, own + kSchur * block_, L, row.data());
    auto start = Stack::map(row.data(), features_, L * columns_);
    start *= -1;
    auto c = Stack::map(scaled.data(), features_, L * columns_);
    std::fill_n(scaled.data(), scaled.size(), 0.0);
    const auto s = parts_.common[0].col(0);
    if (parts_.mixing) {
      for (Index l = 0; l < L; ++l) {
        c.middleCols(l * width_, features_) =
            start.middleCols(l * width_, features_) * s.asDiagonal();
      }
    } else {
      c = s.asDiagonal() * start;
    }

    const Index later = std::min(L, frames_ - t), extent = std::min(width + 1, frames_ - t);
    for (Index l = 1; l < later; ++l) {
      double* out = row.data() + l * block_;
      const double* own_c = scaled.data() + l * block_;
      subtract_scaled(own_c, plain, couplings_[t + l], extent - l, out);
      subtract_dot(own_c + block_, couplings_[t + l] + block_, later - l - 1, out);
    }
    subtract_dot(scaled.data() + block_, row.data() + block_, later - 1, row.data());
    couplings_.set(t, std::move(row));
  }
}

Index BandedPrecision::find_bandwidth(Index width) const {
  const Index D = features_;
  const Vector sd = parts_.mean_squares.cwiseSqrt();
  const Matrix scale = parts_.mixing ? Matrix(sd * sd.transpose()) : Matrix(parts_.mean_squares);
  Index bandwidth = 0;
  for (const Buffer& row : couplings_.distinct()) {
    for (Index j = width; j > bandwidth; --j) {
      const auto block = Stack::map(row.data() + j * block_, D, scale.cols());
      if (block.cwiseProduct(scale).cwiseAbs().maxCoeff() > kWeakestCoupling) bandwidth = j;
    }
  }
  return bandwidth;
}

}  // namespace gaussprop::switching
