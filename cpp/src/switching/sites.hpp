#pragma once

#include <deque>
#include <vector>

#include "switching/bands.hpp"

namespace gaussprop::switching {

/// Every table of the sampler that depends on which frames were observed. Runs that agree in that
/// may share it.
class Sites {
 public:
  /// `split` outlives this. The pooled state is tabulated only if `cold`, for chains with no past.
  Sites(const Split& split, Observed observed, bool cold, int threads);

  const Split& split() const { return split_; }
  const Observed& observed() const { return observed_; }
  const Whitening& whitening() const { return whitening_; }
  const Bands& bands() const { return bands_; }
  const simd::Site* data() const { return sites_.data(); }

 private:
  /// The frames whose A_tt is a little below `precision`.
  struct Level {
    Matrix precision;
    Stack variance, tables;
    std::vector<double> log_scales;
  };

  simd::Site place(const Matrix& precision);
  bool find_slack(const Level& level, const Matrix& precision, dense::Ref slack) const;
  void tabulate(Level& level) const;

  const Split& split_;
  const Observed observed_;
  const Whitening whitening_;
  const Bands bands_;
  const Index states_;
  /// A precision that is negligible beside the prior's.
  const Vector faint_;
  std::deque<Level> levels_;
  std::vector<Stack> slacks_;
  std::vector<simd::Site> sites_;
};

}  // namespace gaussprop::switching
