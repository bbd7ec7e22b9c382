#pragma once

#include <vector>

#include "switching/parameters.hpp"

namespace gaussprop::switching {

/// Turns a run's noise into innovations, which are independent and have its covariance (S4).
///
/// A frame's filter takes from it what the observed ones before it predict, and scales the rest. It
/// looks back p frames, or further in a run with gaps. A missing frame's filter is zero. Series
/// have a column for each frame.
class Whitening {
 public:
  static constexpr Index kMissing = 0, kStationary = 1;

  /// `autocorrelation` has been checked.
  Whitening(const Array& autocorrelation, const Observed& observed);

  /// The most frames that a filter looks back.
  Index memory() const { return filters_[kStationary].size() - 1; }
  /// The distinct filters, each with the weights from lag 0. The stationary one follows p observed
  /// frames.
  const std::vector<Vector>& filters() const { return filters_; }
  /// Which of them frame t has. Frames past the end are missing.
  Index filter_index(Index t) const {
    return t < static_cast<Index>(filter_indices_.size()) ? filter_indices_[t] : kMissing;
  }

  /// The innovations of a series, which must be finite at missing frames too.
  Matrix whiten(const dense::ConstRef& series) const;
  /// The inverse, in place. It leaves missing frames zero.
  void colour(dense::Ref innovations) const;
  /// The log determinant of `whiten` on the observed frames of one feature.
  double log_determinant() const;

 private:
  std::vector<Vector> filters_;
  std::vector<Index> filter_indices_;
};

/// Throws unless a stationary series can have these correlations at lags 1 to p.
void check_autocorrelation(const Array& autocorrelation);

}  // namespace gaussprop::switching
