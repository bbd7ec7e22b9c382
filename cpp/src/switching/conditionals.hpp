#pragma once

#include <vector>

#include "switching/kernels/mean_field.hpp"
#include "switching/response.hpp"

namespace gaussprop::switching {

/// Whether each of the L frames from one on was observed.
using ObservedPattern = std::vector<char>;

/// The tables of simd::Conditional, in the response's basis, for each of several patterns. After
/// the K states comes one more: the Gaussian with the moments of their mixture.
class Conditionals {
 public:
  /// For a run with no missing frame: pattern n has n + 1 frames.
  Conditionals(const Parameters& parameters, const Response& response);
  /// The last pattern must be the full one.
  Conditionals(const Parameters& parameters, const Response& response,
               const std::vector<ObservedPattern>& patterns);

  /// An entry for each pattern.
  const simd::Conditional* data() const { return conditionals_.data(); }
  const double* inverse_std() const { return inverse_std_.data(); }

 private:
  void tabulate_shared(const std::vector<Matrix>& G, const std::vector<Matrix>& covs);
  void tabulate_general(const std::vector<Matrix>& G, const std::vector<Matrix>& covs);
  /// Entry n, whose matrices for the first state are at `first` in `project_` and `back_`.
  simd::Conditional entry(Index n, Index first) const;

  Index states_, features_;
  Stack means_, inverse_std_;
  /// One for each pattern.
  Stack root_, inverse_root_, expected_, precision_, gain_, log_scales_;
  Stack project_, back_;
  std::vector<simd::Conditional> conditionals_;
};

}  // namespace gaussprop::switching
