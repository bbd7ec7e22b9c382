#pragma once

namespace gaussprop {

enum class Precision { float64, float32, float16, bfloat16 };

/// How far a covariance may be from symmetric and positive semi-definite. One that is within this
/// is taken as a nearby matrix that is both, and any other is refused.
struct CovarianceTolerance {
  /// What its entries were held in before they became doubles. Entries that all fit float32 get
  /// that one's tolerance in any case.
  Precision precision = Precision::float64;
  /// Whether to take the symmetric part of any matrix, as automatic differentiation needs: it
  /// moves one entry at a time.
  bool symmetric_part = false;
  /// A further error to allow in every entry, such as the amount by which a solver relaxes bounds.
  double absolute = 0;
};

}  // namespace gaussprop
