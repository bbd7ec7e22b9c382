// Many threads use each model at once, for ThreadSanitizer to watch. Every result must equal, bit
// for bit, what one thread gets alone.

#include <atomic>
#include <cmath>
#include <cstdio>
#include <functional>
#include <thread>

#include "gaussprop/compat_gp.hpp"
#include "gaussprop/gp_predict.hpp"
#include "gaussprop/propagate.hpp"
#include "gaussprop/rollout.hpp"
#include "gaussprop/switching_stream.hpp"

using namespace gaussprop;

namespace {

constexpr int kThreads = 8, kRounds = 6;
constexpr Index n = 130, D = 3, E = 2, K = 3, T = 300;

Array waves(const Shape& shape, double rate) {
  Array array(shape);
  for (Index k = 0; k < shape.size(); ++k) array[k] = std::sin(rate * k * k);
  return array;
}

/// Multiples of the identity in the last two axes.
Array diagonal(const Shape& shape, double value) {
  Array array(shape);
  const Index size = shape[shape.rank() - 1];
  for (Index row = 0; row < shape.size() / size; ++row) array[row * size + row % size] = value;
  return array;
}

/// `job` takes the round. The threads go first, so that they meet whatever is made on first use.
bool agree(const char* name, const std::function<Array(int)>& job) {
  std::vector<double> results[kThreads][kRounds];
  std::atomic<int> ready{0};
  std::vector<std::thread> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      for (++ready; ready < kThreads;) std::this_thread::yield();
      for (int round = 0; round < kRounds; ++round) results[thread][round] = job(round).values;
    });
  }
  for (std::thread& thread : threads) thread.join();
  bool same = true;
  for (int round = 0; round < kRounds; ++round) {
    const Array alone = job(round);
    for (const auto& own : results) same = same && own[round] == alone.values;
  }
  std::printf("%s: %d calls %s\n", name, kThreads * kRounds, same ? "agree" : "DIFFER");
  return same;
}

}  // namespace

int main() {
  const Array inputs = waves({n, D}, 0.37), targets = waves({n, E}, 0.11), one(Shape{}, 1.0);
  const Array means = waves({4, D}, 1.3), mean = waves({D}, 0.7), inducing = waves({20, D}, 0.9);
  const GaussianProcess exact({inputs, targets, one, one, one, {}, {}});
  const GaussianProcess sparse({inputs, targets, one, one, one, {}, {}, inducing},
                               GpKind::variational);
  const Piece models[] = {exact, sparse,
                          pieces::chain({exact, pieces::saturation(Array({E}, 1.0))})};
  const Array start({E}), start_cov = diagonal({E, E}, 0.01), controls = waves({2, 3, 1}, 0.5);
  // The width of the input chooses among the ways to sum over pairs.
  const auto cov = [](int round) { return diagonal({D, D}, std::pow(0.1, round)); };

  const auto switching = [&](const Shape& response) {
    return SwitchingModel({waves({K, D}, 0.8),
                           diagonal({K, D, D}, 0.3),
                           Array(response, 0.4),
                           diagonal({D, D}, 0.5),
                           diagonal({K, K}, 2),
                           {},
                           {}});
  };
  const SwitchingModel chains[] = {switching({4}), switching({4, D}), switching({1})};
  const Array y = waves({T, D}, 0.23);
  InferenceSettings sampling;
  sampling.max_iter = 6;
  InferenceSettings mean_field = sampling;
  mean_field.method = InferenceMethod::mean_field;

  const std::pair<const char*, std::function<Array(int)>> jobs[] = {
      {"batches",
       [&](int round) {
         Array M({4, E}), S({4, E, E}), V({4, D, E}), wrt_mean({4, D}), wrt_cov({4, D, D});
         const Array s = cov(round);
         const Batch batch(models[round / 2], round % 3 ? mean : means, s);
         const MomentsView out{M.data(), S.data(), V.data()};
         if (round % 2) {
           batch.vjp({}, {one, one, one}, out, {wrt_mean.data(), wrt_cov.data()});
         } else {
           batch.propagate({}, out);
         }
         return round % 2 ? wrt_cov : S;
       }},
      {"predictions",
       [&](int round) {
         Array M({n, E}), variance({n, E});
         predict(round % 2 ? exact : sparse, inputs, true, {M.data(), variance.data()});
         return variance;
       }},
      {"the cache of models",
       [&](int round) {
         if (round == 3) compat::clear_cache();
         const Array hyp({D + 2, E}, 0.1 * (round % 2));
         const compat::GpModel model{inputs, targets, hyp, {}, {}};
         return compat::pilco(compat::Routine::gp0, round > 3, model, mean, cov(round))[1];
       }},
      {"gradients of rollouts",
       [&](int round) {
         const auto error = round % 2 ? ModelError::persistent : ModelError::independent;
         return rollout_vjp({exact}, {start, start_cov, controls}, error, {one, one}).wrt_controls;
       }},
      {"rollouts",
       [&](int round) {
         const RolloutArguments arguments{start, start_cov, controls};
         if (round % 3 == 0) return sample_rollouts({exact}, arguments, 4, round);
         const auto error = round % 2 ? ModelError::persistent : ModelError::independent;
         return rollout({exact}, arguments, error).covs;
       }},
      {"posteriors",
       [&](int round) {
         const auto& settings = round % 2 ? mean_field : sampling;
         return chains[round % 3].infer({Run{y, {}}, Run{y, {}}}, settings)[1].state_probs;
       }},
      {"scores",
       [&](int round) {
         const Run run{{y.data(), {20, D}}, {}};
         return Array(Shape{}, chains[round % 3].score({run}, sampling, 2)[0]);
       }},
      {"streams", [&](int round) {
         SwitchingStream stream(chains[round % 3]);
         stream.update(mean);
         return stream.update(mean).filtered;
       }}};
  int failures = 0;
  for (const auto& [name, job] : jobs) failures += !agree(name, job);
  return failures;
}
