#pragma once

#include <utility>

#include "gp/kernels/spreads.hpp"
#include "gp/model.hpp"
#include "linalg/gaussian_input.hpp"

namespace gaussprop::gp {

/// The pair (i, j), j <= i, of this number. Pairs go by their distance from the diagonal.
std::pair<Index, Index> numbered_pair(Index number, Index E) noexcept;

/// The input's covariance in the units of one output, or of a pair of outputs. simd::SpreadLayout
/// defines the symbols.
class Spread {
 public:
  Spread() = default;
  Spread(const double* record, Index dims, Index rank, bool swapped = false) noexcept
      : record_(record), D_(dims), rank_(rank), swapped_(swapped) {}

  double log_det() const noexcept { return record_[at().log_det]; }
  small::ConstVec scale() const noexcept { return {record_ + at().scale, D_}; }
  small::ConstMat g() const noexcept { return {record_ + at().g, D_, rank_}; }
  small::ConstMat whitening() const noexcept { return {record_ + at().whitening, rank_, D_}; }

  /// For the first output of a pair (0) or the second (1), the map from nu to a.
  small::ConstMat map(bool side) const noexcept {
    return {record_ + (side == swapped_ ? at().own_map : at().other_map), rank_, D_};
  }

  /// Whether taking (I + G G')^-1 as I - G Z cancels less than one digit.
  bool narrow() const noexcept { return record_[at().trace] < 6.4; }

  /// Sets `root` (D x D) to an upper triangle R with R R' = (I + G G')^-1. `work` holds 2 D^2.
  void precision_root(small::Mat root, double* work) const noexcept;

  /// Sets `out` to (I + G G')^-1. `work` holds 3 D^2. A narrow spread must have been made for
  /// derivatives.
  void precision(small::Mat out, double* work) const noexcept;

 private:
  simd::SpreadLayout at() const noexcept { return {D_, rank_}; }

  const double* record_;
  Index D_, rank_;
  bool swapped_;
};

/// One thread's source of spreads. It makes them in groups, one in each lane of a vector, in the
/// order in which a propagation asks for them. A spread lasts until the next is asked for.
class alignas(64) Spreads {
 public:
  Spreads() = default;
  Spreads(const Model& model, Arena& arena);

  /// Turns to an input, unless `call` is that of the last start.
  void start(const GaussianInput& input, bool derivatives, std::uint64_t call) noexcept;

  Spread of_output(Index i) noexcept { return find(2 * i, false); }
  Spread of_pair(Index i, Index j) noexcept;

 private:
  Spread find(Index number, bool swapped) noexcept;
  void make_group() noexcept;

  const Model* model_;
  const GaussianInput* input_;
  bool derivatives_;
  std::uint64_t call_ = 0;
  /// The size of a group, and the numbers of the spreads in the present one.
  Index lanes_, first_, last_;
  double *zeros_, *records_, *work_;
};

}  // namespace gaussprop::gp
