#pragma once

#include <deque>
#include <vector>

#include "switching/banded_precision.hpp"

namespace gaussprop::switching {

/// Every table of the sampler that depends on which frames were observed. Runs that agree in that
/// may share it.
class GibbsTables {
 public:
  /// `parts` outlives this. The pooled state is tabulated only if `cold_start`, for chains with no
  /// past.
  GibbsTables(const Decomposition& parts, Observed observed, bool cold_start, int threads);

  const Decomposition& decomposition() const { return parts_; }
  const Observed& observed() const { return observed_; }
  const Whitening& whitening() const { return whitening_; }
  const BandedPrecision& band() const { return band_; }
  const simd::GibbsUpdate* data() const { return updates_.data(); }

 private:
  /// The frames whose A_tt is a little below `precision`.
  struct PrecisionBin {
    Matrix precision;
    Stack variance, tables;
    std::vector<double> log_scales;
  };

  simd::GibbsUpdate assign_bin(const Matrix& precision);
  bool find_slack(const PrecisionBin& bin, const Matrix& precision, dense::Ref slack) const;
  void tabulate(PrecisionBin& bin) const;

  const Decomposition& parts_;
  const Observed observed_;
  const Whitening whitening_;
  const BandedPrecision band_;
  const Index states_;
  /// A precision that is negligible beside the prior's.
  const Vector negligible_;
  std::deque<PrecisionBin> bins_;
  std::vector<Stack> slacks_;
  std::vector<simd::GibbsUpdate> updates_;
};

}  // namespace gaussprop::switching
