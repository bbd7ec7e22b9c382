#pragma once

#include <deque>
#include <vector>

#include "switching/banded_precision.hpp"

namespace gaussprop::switching {

/// Every table of the sampler that depends on which frames were observed. Runs that agree in that
/// may share it.
class GibbsTables {
 public:
  /// `model` outlives this. The pooled state is tabulated only if `cold_start`, for chains with no
  /// past.
  GibbsTables(const Decomposition& model, Observed frames, bool cold_start, int threads);

  const simd::GibbsUpdate* data() const { return updates_.data(); }

  const Decomposition& parts;
  const Observed observed;
  const Whitening whitening;
  const BandedPrecision band;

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

  const Index states_;
  /// A precision that is negligible beside the prior's.
  const Vector negligible_;
  std::deque<PrecisionBin> bins_;
  std::vector<Stack> slacks_;
  std::vector<simd::GibbsUpdate> updates_;
};

}  // namespace gaussprop::switching
