#include <algorithm>
#include <cmath>

#include "base/checks.hpp"
#include "gaussprop/switching_stream.hpp"
#include "platform/parallel.hpp"
#include "switching/markov.hpp"
#include "switching/model.hpp"
#include "switching/sampler.hpp"

namespace gaussprop {
namespace {

using namespace switching;

/// For each frame. The chains carry on from the frame before, so few are discarded.
constexpr Index kDiscardedSweeps = 6, kSweeps = 36;
/// Correlated noise couples the frames more tightly, so the chains need this many times as long.
constexpr Index kCorrelatedNoiseFactor = 4;
/// Before the lagged frame, a window holds one response that counts as missing and two that inform.
constexpr Index kResponsesPerWindow = 3;
/// The noise is forgotten after this many correlation times. The limit bounds a frame's cost.
constexpr double kCorrelationTimes = 4, kLongestNoiseMemory = 60;
constexpr Index kLongestLag = 100'000;

Index peak(const ArrayView& response) {
  const Index L = response.shape[0];
  Index lag = 0;
  columns(response.data, L, response.size() / L).colwise().stableNorm().maxCoeff(&lag);
  return lag;
}

/// The frames that it takes to learn the noise's present level.
Index noise_memory(const Parameters& parameters) {
  const Index p = parameters.noise_order();
  if (p == 0) return 0;
  const double strongest =
      columns(parameters.noise_autocorrelation.data(), p, 1).cwiseAbs().maxCoeff();
  return 2 * p +
         static_cast<Index>(std::min(kCorrelationTimes / (1 - strongest), kLongestNoiseMemory));
}

/// The columns of `window` but for the first `dropped`, and then `newest`.
Matrix slide(const Matrix& window, Index dropped, const double* newest) {
  Matrix slid(window.rows(), window.cols() - dropped + 1);
  slid.leftCols(slid.cols() - 1) = window.rightCols(slid.cols() - 1);
  slid.rightCols(1) = columns(newest, 1, window.rows());
  return slid;
}

}  // namespace

// Each frame is answered by the posterior of a window of the latest frames. Its first L - 1 frames
// also saw activity from before it, and so count as missing. The filtered probabilities of its
// first frame stand for all that is older.
struct SwitchingStream::State {
  State(const SwitchingModel& given, Index delay, std::uint64_t stream_seed)
      : model(given),
        parts(given.internals().parameters),
        lag(delay),
        overlap(std::max<Index>(parts.response.lags() - 1, 1)),
        capacity(lag + kResponsesPerWindow * overlap + noise_memory(parts.parameters) + 1),
        seed(stream_seed),
        y(parts.parameters.features, 0),
        stimulus(parts.parameters.stimuli, 0),
        filtered(parts.parameters.states, 0) {}

  /// The probabilities of each frame in the window. Sets `next` to where the chains end.
  Matrix infer(const Run& run, const double* log_initial, Index dropped, Paths& next) {
    if (parts.response.is_markov()) {
      Posterior exact = forward_backward(parts.parameters, parts.transitions, run, log_initial);
      return columns(exact.state_probs);
    }
    Observed observed = find_observed(run.y);
    if (!tables || tables->observed != observed) {
      tables = std::make_unique<GibbsTables>(parts, std::move(observed), true, max_threads());
    }
    const CollapsedRun collapsed(*tables, run, log_initial);
    Sampler sampler(collapsed, substream(seed, frames), extend(collapsed.problem.chain, dropped),
                    max_threads());
    const Index factor = parts.parameters.noise_order() > 0 ? kCorrelatedNoiseFactor : 1;
    sampler.advance(factor * kDiscardedSweeps);
    sampler.advance(factor * kSweeps);
    next = sampler.paths();
    return sampler.state_probs();
  }

  /// The chains' labels in the new window, with the newest drawn from its transition.
  Paths extend(const simd::Chain& chain, Index dropped) const {
    if (frames == 0) return {};
    const Index T = chain.frames, K = chain.states;
    Paths longer(T, paths.cols());
    longer.topRows(T - 1) = paths.bottomRows(paths.rows() - dropped);
    Random random(substream(seed, -frames));
    for (auto labels : longer.colwise()) {
      const double* log_p = chain.log_transitions[T - 1] + labels[T - 2] * padded(K);
      labels[T - 1] = static_cast<int>(random.category(log_p, K));
    }
    return longer;
  }

  const SwitchingModel model;
  const Decomposition parts;
  const Index lag, overlap, capacity;
  const std::uint64_t seed;
  Index frames = 0;
  /// A column for each frame of the window.
  Matrix y, stimulus, filtered;
  Paths paths;
  std::unique_ptr<GibbsTables> tables;
};

SwitchingStream::SwitchingStream(const SwitchingModel& model, std::optional<Index> lag,
                                 std::uint64_t seed) {
  if (lag && (*lag < 0 || *lag > kLongestLag)) {
    refuse("lag must be from 0 to %td frames, got %td", kLongestLag, *lag);
  }
  state_ = std::make_unique<State>(model, lag.value_or(peak(model.parameters().response)), seed);
  require_room_to_sample(state_->parts.parameters, state_->capacity);
}

SwitchingStream::SwitchingStream(SwitchingStream&&) noexcept = default;
SwitchingStream::~SwitchingStream() = default;

Index SwitchingStream::lag() const noexcept { return state_->lag; }
Index SwitchingStream::frames() const noexcept { return state_->frames; }

StreamEstimate SwitchingStream::update(const ArrayView& frame, const ArrayView& frame_stimulus) {
  State& s = *state_;
  const Parameters& parameters = s.parts.parameters;
  const Index K = parameters.states, D = parameters.features, S = parameters.stimuli;
  require_shape("y", frame, {D}, "to be one frame of the model's " + counted(D, "feature"));
  if (S > 0)
    require_shape("stimulus", frame_stimulus, {S}, "to match the model's stimulus_weights");
  parameters.check({{frame.data, {1, D}}, {frame_stimulus.data, {1, frame_stimulus.size()}}}, "");

  const Index dropped = s.y.cols() == s.capacity;
  Matrix y = slide(s.y, dropped, frame.data),
         stimulus = slide(s.stimulus, dropped, frame_stimulus.data);
  const Index T = y.cols();
  Stack log_initial(1, K, 1, simd::kForbidden);
  if (dropped) {
    y.leftCols(s.overlap).setConstant(NAN);
    log_initial[0] = s.filtered.col(1).unaryExpr(&log_or_forbid);
  }
  Paths paths;
  const Matrix probs = s.infer({{y.data(), {T, D}}, {stimulus.data(), {T, S}}},
                               dropped ? log_initial.data() : nullptr, dropped, paths);

  const auto at = [&](Index t) { return Array(ArrayView{probs.col(t).data(), {K}}); };
  StreamEstimate estimate{at(T - 1), T > s.lag ? at(T - 1 - s.lag) : Array()};
  s.filtered = slide(s.filtered, dropped, estimate.filtered.data());
  s.y = std::move(y);
  s.stimulus = std::move(stimulus);
  s.paths = std::move(paths);
  ++s.frames;
  return estimate;
}

}  // namespace gaussprop
