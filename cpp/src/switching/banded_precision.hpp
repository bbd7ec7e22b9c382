#pragma once

#include <vector>

#include "switching/decomposition.hpp"
#include "switching/kernels/sampler.hpp"
#include "switching/whitening.hpp"

namespace gaussprop::switching {

/// A row of blocks for each frame. The recursions that fill them converge away from a run's ends
/// and its missing frames, and those frames share one row.
class BlockRows {
 public:
  BlockRows() = default;
  explicit BlockRows(Index frames) : rows_(frames) {}

  const double* operator[](Index t) const { return rows_[t]; }
  const double* const* data() const { return rows_.data(); }
  const std::vector<Buffer>& distinct() const { return distinct_; }

  /// Gives frame t the newest row if `row` differs from that by no more than rounding.
  void set(Index t, Buffer row);
  /// Gives frame t the newest row.
  void repeat(Index t);
  /// How many frames in succession have had the newest row.
  Index repeats() const { return repeats_; }

 private:
  std::vector<const double*> rows_;
  std::vector<Buffer> distinct_;
  Index repeats_ = 0;
};

/// The precision A of (S5) that a run's observations give w, once u is integrated out. It depends
/// on which frames were observed, but not on their values. Time and memory are at most linear in
/// the frames.
class BandedPrecision {
 public:
  BandedPrecision(const Decomposition& parts, const Whitening& whitening, Index frames);

  /// As in simd::CollapsedProblem.
  const double* const* taps() const { return taps_.data(); }
  const BlockRows& eliminated() const { return eliminated_; }
  const BlockRows& couplings() const { return couplings_; }
  Index lags() const { return lags_; }
  /// A_tj counts as zero if j is further than this from t.
  Index bandwidth() const { return bandwidth_; }

  /// log |I + B Sigma_0|.
  double log_determinant() const;
  /// A_tt, as one column if features do not mix.
  Matrix precision(Index t) const;

 private:
  void filter_response(const Whitening& whitening);
  void eliminate(const Whitening& whitening);
  void condition(double* row) const;
  void invert_band(Index width);
  Index find_bandwidth(Index width) const;

  /// out_i -= op(c) strip_i, for `count` blocks.
  void subtract_scaled(const double* c, simd::Op, const double* strip, Index count,
                       double* out) const;
  /// out -= sum_i a_i b_i', for `count` blocks.
  void subtract_dot(const double* a, const double* b, Index count, double* out) const;
  Buffer new_row(Index blocks, const BlockRows& rows) const;

  const Decomposition& parts_;
  const simd::Sampler& kernels_;
  const Index frames_, lags_, features_, width_, columns_, block_;
  /// For each of the whitening's filters, H_0 to H_{L-1}. Then come -H_{L-1} to -H_0, in which the
  /// taps of later activity are consecutive.
  Buffer responses_;
  std::vector<const double*> taps_;
  BlockRows eliminated_, couplings_;
  Index bandwidth_ = 0;
};

}  // namespace gaussprop::switching
