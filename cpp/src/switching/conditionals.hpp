#pragma once

#include <vector>

#include "simd/switching.hpp"
#include "switching/response.hpp"

namespace gaussprop::switching {

/// The tables of simd::Conditional, in the response's basis, for each number of observations that
/// can see a frame. After the K states comes one more: the Gaussian with the moments of their
/// mixture.
class Conditionals {
 public:
  Conditionals(const Parameters& parameters, const Response& response);

  /// Entry n is for a frame that n + 1 observations see.
  const simd::Conditional* data() const { return conditionals_.data(); }
  const double* inverse_spread() const { return inverse_spread_.data(); }

 private:
  void tabulate_shared(const Response& response, const std::vector<Matrix>& covs);
  void tabulate_general(const Response& response, const std::vector<Matrix>& covs);
  /// Entry n, whose matrices for the first state are at `first` in `project_` and `back_`.
  simd::Conditional entry(Index n, Index first) const;

  Index states_, features_, lags_;
  Stack means_, inverse_spread_;
  /// One for each n.
  Stack root_, inverse_root_, expected_, precision_, gain_, log_scales_;
  Stack project_, back_;
  std::vector<simd::Conditional> conditionals_;
};

}  // namespace gaussprop::switching
