#include <algorithm>
#include <memory>
#include <numeric>

#include "base/checks.hpp"
#include "dynamics/predictor.hpp"
#include "platform/parallel.hpp"

namespace gaussprop::identification {
namespace {

void check(const Windows& windows, const Logs& logs) {
  const std::size_t count = windows.logs.size();
  bool valid = windows.origins.size() == count && windows.lengths.size() == count &&
               std::is_sorted(windows.logs.begin(), windows.logs.end()) &&
               std::is_sorted(windows.origins.begin(), windows.origins.end());
  for (std::size_t w = 0; valid && w < count; ++w) {
    const Index log = windows.logs[w], origin = windows.origins[w], length = windows.lengths[w];
    valid = log >= 0 && log < Index(logs.ends.size()) && origin >= logs.starts[log] &&
            length >= 0 && std::max<Index>(length, 1) <= logs.ends[log] - origin;
  }
  if (!valid) refuse("windows must be in order, and each within its log");
}

/// One thread's share of `forecast`.
class Forecaster {
 public:
  Forecaster(const Model& model, const Logs& logs, const ArrayView& deviations,
             const ArrayView& shifts, Forecasts& out)
      : predictor_(model, logs),
        deviations_(deviations),
        shifts_(shifts),
        out_(out),
        T(logs.outputs.shape[0]),
        P(logs.outputs.shape[1]),
        p(predictor_.sizes().parameters),
        jacobians_(simd::padded(p), Predictor::kBlockRows * P) {}

  /// Starts on a log whose rows begin at `first`, with outputs that may be read before `end`.
  void start(Index first, Index end) {
    state_ = predictor_.start(predictor_.find_start(first, end), sensitive());
    row_ = first;
  }

  /// Forecasts the next window of the log, whose results start at row `at`.
  void run(Index window, Index origin, Index length, Index at) {
    while (row_ < origin) {
      const Index count = std::min(origin - row_, Predictor::kBlockRows);
      predictor_.filter(state_, predictor_.rows(row_, count));
      row_ += count;
    }
    const Index N = predictor_.sizes().size;
    State seen{state_.mean, state_.cov, {}};
    simd::PredictorRows own = predictor_.rows(origin, 1);
    own.last_step = false;
    predictor_.filter(seen, own);
    std::copy_n(seen.mean.data(), N, &out_.state_means[window * N]);
    RowMap(&out_.state_covs[window * N * N], N, N) = seen.cov.leftCols(N);
    ahead_ = state_;
    for (Index done = 0; done < length; done += Predictor::kBlockRows) {
      simd::PredictorRows rows =
          predictor_.rows(origin + done, std::min(length - done, Predictor::kBlockRows));
      rows.outputs = nullptr;
      rows.means = &out_.means[(at + done) * P];
      rows.covs = &out_.covs[(at + done) * P * P];
      if (sensitive()) rows.jacobians = jacobians_.data();
      predictor_.filter(ahead_, rows);
      if (deviations_.given()) add_parameter_cov(rows);
      if (shifts_.given()) hold_out(origin + done, rows.count, at + done);
    }
  }

 private:
  bool sensitive() const { return deviations_.given() || shifts_.given(); }

  /// The last term of (11).
  void add_parameter_cov(const simd::PredictorRows& rows) {
    const Eigen::Map<const Matrix> deviations(deviations_.data, p, deviations_.shape[0]);
    const Matrix changes = dense::product(
        deviations, dense::transposed, jacobians_.topLeftCorner(p, rows.count * P), dense::plain);
    for (Index at = 0; at < rows.count * P; ++at) {
      for (Index j = 0; j < P; ++j) {
        rows.covs[at * P + j] += changes.col(at).dot(changes.col(at - at % P + j));
      }
    }
  }

  void hold_out(Index first, Index count, Index at) {
    for (Index k = 0; k < count * P; ++k) {
      const auto shift = as_matrix(shifts_).row(fold_of(first + k / P, T, shifts_.shape[0]));
      out_.held_out_changes[at * P + k] = shift.dot(jacobians_.col(k).head(p));
    }
  }

  Predictor predictor_;
  const ArrayView &deviations_, &shifts_;
  Forecasts& out_;
  const Index T, P, p;
  Matrix jacobians_;
  State state_, ahead_;
  Index row_ = 0;
};

}  // namespace

Forecasts forecast(const Model& model, const Logs& logs, const Windows& windows,
                   const ArrayView& deviations, const ArrayView& held_out_shifts) {
  check(model, logs);
  check(windows, logs);
  for (const ArrayView* changes : {&deviations, &held_out_shifts}) {
    if (!changes->given()) continue;
    const Shape shape{std::max<Index>(changes->shape[0], 1), model.parameters.shape[0]};
    require_shape("deviations and shifts", *changes, shape, "to match the model's parameters");
  }
  const Index count = windows.logs.size(), P = logs.outputs.shape[1],
              N = model.process_cov.shape[0];
  std::vector<Index> places(count + 1);
  std::partial_sum(windows.lengths.begin(), windows.lengths.end(), places.begin() + 1);
  const Index R = places.back();
  require_memory(8.0 * R * P * (P + 2) + 8.0 * count * N * (N + 1), "these forecasts",
                 "split them");
  Forecasts out{Array({R, P}), Array({R, P, P}), Array({held_out_shifts.given() ? R : 0, P}),
                Array({count, N}), Array({count, N, N})};

  const int threads = max_threads();
  std::vector<std::unique_ptr<Forecaster>> forecasters(threads);
  parallel_for(logs.ends.size(), threads, [&](Index log, int thread) {
    const auto [from, to] = std::equal_range(windows.logs.begin(), windows.logs.end(), log);
    if (from == to) return;
    auto& own = forecasters[thread];
    if (!own) own = std::make_unique<Forecaster>(model, logs, deviations, held_out_shifts, out);
    const Index first = from - windows.logs.begin();
    own->start(logs.starts[log], windows.origins[first]);
    for (Index w = first; w < first + (to - from); ++w) {
      own->run(w, windows.origins[w], windows.lengths[w], places[w]);
    }
  });
  return out;
}

}  // namespace gaussprop::identification
