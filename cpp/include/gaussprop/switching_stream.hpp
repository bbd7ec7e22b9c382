#pragma once

#include "gaussprop/switching.hpp"

namespace gaussprop {

/// What the frames so far say of the newest state, and of the one `lag` frames before it.
struct StreamEstimate {
  /// (K,) each. `lagged` is not given until there are more than `lag` frames.
  Array filtered, lagged;
};

/// Takes a run one frame at a time, at constant cost and memory. It has one owner.
class SwitchingStream {
 public:
  /// The default lag is the response's peak.
  explicit SwitchingStream(const SwitchingModel& model, std::optional<Index> lag = {},
                           std::uint64_t seed = 0);
  SwitchingStream(SwitchingStream&&) noexcept;
  ~SwitchingStream();

  Index lag() const noexcept;
  /// How many have been taken.
  Index frames() const noexcept;

  /// `y` is (D,), and `stimulus` is (S,), as a row of a Run. A call that throws changes nothing.
  StreamEstimate update(const ArrayView& y, const ArrayView& stimulus = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gaussprop
