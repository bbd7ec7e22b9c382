#pragma once

#include "gaussprop/switching_statistics.hpp"
#include "switching/chains.hpp"
#include "switching/noise_imputer.hpp"

namespace gaussprop::switching {

/// The statistics of one run, summed over draws from its posterior.
class StatisticsAccumulator {
 public:
  /// `tables` outlives this.
  StatisticsAccumulator(const GibbsTables& tables, ResponseLearning learning, std::uint64_t seed);

  /// A draw of the states, the activity and the noise's innovations, in the sampler's basis.
  void add(const Eigen::Ref<const Eigen::VectorXi>& x, const Chains::Field& z,
           const Chains::Field& residual);

  /// The averages, in the model's units.
  SwitchingStatistics finish();

 private:
  void add_states(const Eigen::Ref<const Eigen::VectorXi>& x, const Chains::Field& z);
  void add_variogram();
  void add_lagged(const Chains::Field& z);
  void add_indicators();

  const Decomposition& parts_;
  const Whitening& whitening_;
  const Observed& observed_;
  const Index K_, D_, L_, T_, P_;
  const bool learn_response_;
  std::optional<NoiseImputer> imputer_;
  Random random_;
  SwitchingStatistics sums_;
  Matrix sorted_, noise_, noise_sum_;
  double draws_ = 0;
};

}  // namespace gaussprop::switching
