#include <map>
#include <random>

#include "dynamics/function_draws.hpp"
#include "dynamics/step.hpp"

namespace gaussprop {

using namespace loops;
using namespace pieces;

namespace {

/// A block of particles, each with its own draw of every function.
class ParticleBlock final : public Sampler {
 public:
  ParticleBlock(const RolloutBatch& batch, bool noise, CovarianceTolerance tolerance)
      : batch_(batch),
        noise_(noise),
        tolerance_(tolerance),
        step_(batch.piece, batch.E, {noise}),
        tape_(step_.tape_size()),
        start_(gaussian_size(batch.E)),
        in_(kBlock, batch.E + batch.U),
        states_(kBlock, batch.E) {
    for (const GaussianProcess& process : batch.piece.node().processes) {
      for (Index e = 0; e < process.outputs(); ++e) draws_.emplace_back(process.model(), e);
    }
  }

  /// Writes the first `used` trajectories of one item of the batch.
  Status run(Index item, std::seed_seq& seed, Index used, double* out) {
    const Index E = batch_.E, U = batch_.U, rows = batch_.steps + 1;
    random_.seed(seed);
    normal_.reset();
    for (FunctionDraws& draws : draws_) {
      check_interrupt();
      draws.draw(random_);
    }
    RETURN_IF_ERROR(
        step_.start(batch_.mean(item), batch_.cov(item), &start_[0], &start_[E], tolerance_));
    states_.rowwise() = start_.head(E).transpose();
    for (Index k = 0; k < kBlock; ++k) add_noise(&start_[E], E, &states_(k, 0));
    for (Index t = 0;; ++t) {
      for (Index k = 0; k < used; ++k) std::copy_n(&states_(k, 0), E, out + (k * rows + t) * E);
      if (t == batch_.steps) return {};
      check_interrupt();
      const double* control = batch_.controls(item) + t * U;
      RETURN_IF_ERROR(check_controls(t, control, U));
      in_.leftCols(E) = states_;
      in_.rightCols(U).rowwise() = ConstValues(control, U).transpose();
      next_process_ = next_draws_ = 0;
      RETURN_IF_ERROR(
          at_step(t, step_.evaluator().sample(in_.data(), states_.data(), tape_.data(), *this)));
      if (!states_.allFinite()) return at_step(t, Status::invalid("a particle diverged"));
    }
  }

  void add_noise(const double* cov, Index dims, double* value) override {
    if (ConstValues(cov, dims * dims).isZero(0)) return;
    const small::ConstMat f = covariances_.try_emplace(dims, dims).first->second.factor(cov);
    for (Index k = 0; k < f.cols(); ++k) Values(value, dims) += normal_(random_) * f.col(k);
  }

  void evaluate_process(const double* x, double* y) override {
    const gp::Model& model = batch_.piece.node().processes[next_process_++].model();
    points_ = ConstRows(x, kBlock, model.D);
    for (Index e = 0; e < model.E; ++e) {
      double values[kBlock];
      draws_[next_draws_++].evaluate(points_.data(), values);
      for (Index k = 0; k < kBlock; ++k) {
        y[k * model.E + e] =
            values[k] + (noise_ ? model.parameters.noise_std[e] * normal_(random_) : 0);
      }
    }
  }

 private:
  const RolloutBatch& batch_;
  bool noise_;
  CovarianceTolerance tolerance_;
  Step step_;
  Vector tape_, start_;
  RowMatrix in_, states_;
  Matrix points_;
  std::vector<FunctionDraws> draws_;
  std::size_t next_process_ = 0, next_draws_ = 0;
  std::map<Index, Covariance> covariances_;
  std::mt19937_64 random_;
  std::normal_distribution<double> normal_;
};

}  // namespace

Array sample_rollouts(const System& system, const RolloutArguments& arguments, Index particles,
                      std::uint64_t seed) {
  const RolloutBatch batch(system, arguments);
  require_count("particles", particles, 1);
  const Index size = (batch.steps + 1) * batch.E;
  const Index blocks = (particles + Sampler::kBlock - 1) / Sampler::kBlock;
  require_memory(8.0 * batch.shape.size() * particles * size, "this rollout",
                 "take fewer steps or particles, or split the batch");
  Array out(batch.shape + Shape{particles, batch.steps + 1, batch.E});
  for_each_item(
      batch.shape.size() * blocks, load_of(batch.piece, batch.steps),
      [&](int) { return ParticleBlock(batch, system.noise, arguments.tolerance); },
      [&](ParticleBlock& block, Index task) {
        const Index item = task / blocks, first = task % blocks * Sampler::kBlock;
        std::seed_seq sequence{seed, seed >> 32, static_cast<std::uint64_t>(item),
                               static_cast<std::uint64_t>(first)};
        require_item(block.run(item, sequence, std::min(Sampler::kBlock, particles - first),
                               &out[(item * particles + first) * size]),
                     batch.shape, item);
      });
  return out;
}

}  // namespace gaussprop
