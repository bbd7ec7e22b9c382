#include "gaussprop/piece_moments.hpp"
#include "pieces/batch.hpp"
#include "pieces/covariance.hpp"

namespace gaussprop {

using namespace pieces;

struct PieceWorkspace::State {
  State(const Piece& source, MomentOptions options, bool with_derivatives, int threads)
      : piece(source),
        D(source.inputs()),
        E(source.outputs()),
        cross(options.cross),
        derivatives(with_derivatives),
        evaluator(source.node().evaluator({options.noise, derivatives, false, threads})),
        covariance(D),
        in(gaussian_size(D)),
        tape(evaluator->tape_size),
        cotangent(moments_size(D, E)),
        gradient(gaussian_size(D)) {}

  Piece piece;
  Index D, E;
  Cross cross;
  bool derivatives, ready = false;
  EvaluatorPointer evaluator;
  Covariance covariance;
  Vector in, tape, cotangent, gradient;
};

PieceWorkspace::PieceWorkspace(const Piece& piece, MomentOptions options, bool derivatives,
                               int threads)
    : state_(std::make_unique<State>(piece, options, derivatives, threads)) {}
PieceWorkspace::PieceWorkspace(PieceWorkspace&&) noexcept = default;
PieceWorkspace& PieceWorkspace::operator=(PieceWorkspace&&) noexcept = default;
PieceWorkspace::~PieceWorkspace() = default;

Status PieceWorkspace::propagate(const double* mean, const double* cov, MomentsView out) noexcept {
  State& s = *state_;
  s.ready = false;
  if (Status status = s.covariance.check(mean, cov, s.in.data()); !status.ok()) return status;
  if (Status status = s.evaluator->forward(s.in.data(), s.tape.data()); !status.ok()) return status;
  if (!s.tape.head(moments_size(s.D, s.E)).allFinite()) {
    return Status::invalid("the moments overflow: mean or cov is too large for this piece");
  }
  const Packed y(s.tape.data(), s.E, s.D);
  Values(out.mean, s.E) = y.mean;
  Rows(out.cov, s.E, s.E) = y.cov;
  Rows cross(out.cross, s.D, s.E);
  if (s.cross == Cross::slope) {
    cross = y.slope;
  } else {
    cross = Packed(s.in.data(), s.D).cov.lazyProduct(y.slope);
  }
  s.ready = s.derivatives;
  return {};
}

Status PieceWorkspace::vjp(Cotangents cotangents, GradientView gradient) noexcept {
  State& s = *state_;
  if (!s.ready) return Status::invalid("vjp must follow a propagate with room for derivatives");
  const ConstRows by_cross(cotangents.cross, s.D, s.E);
  Packed by_y(s.cotangent.data(), s.E, s.D), by_x(s.gradient.data(), s.D);
  by_y.mean = ConstValues(cotangents.mean, s.E);
  by_y.cov = ConstRows(cotangents.cov, s.E, s.E);
  symmetrise(by_y.cov);
  if (s.cross == Cross::slope) {
    by_y.slope = by_cross;
  } else {
    by_y.slope = Packed(s.in.data(), s.D).cov.lazyProduct(by_cross);
  }
  if (Status status =
          s.evaluator->backward(s.in.data(), s.tape.data(), s.cotangent.data(), s.gradient.data());
      !status.ok()) {
    return status;
  }
  if (s.cross == Cross::covariance) {
    by_x.cov += by_cross.lazyProduct(Packed(s.tape.data(), s.E, s.D).slope.transpose());
  }
  symmetrise(by_x.cov);
  Values(gradient.mean, s.D) = by_x.mean;
  Rows(gradient.cov, s.D, s.D) = by_x.cov;
  return {};
}

namespace {

/// `given` is null, or the three cotangents.
PieceMoments run_batch(const Piece& piece, const ArrayView& mean, const ArrayView& cov, bool noise,
                       const ArrayView* given) {
  const Index D = piece.inputs(), E = piece.outputs();
  const std::string reason = "to match the piece's " + counted(D, "input");
  const Batched means("mean", mean, {D}, reason), covs("cov", cov, {D, D}, reason);
  const Shape batch = broadcast_batches("mean", means.axes, "cov", covs.axes);
  require_memory(8.0 * batch.size() * (given ? 2 * gaussian_size(D + E) : moments_size(D, E)),
                 "this batch", "split it");
  PieceMoments out{
      Array(batch + Shape{E}), Array(batch + Shape{E, E}), Array(batch + Shape{D, E}), {}, {}};
  Array by[3];
  if (given) {
    const char* names[] = {"mean_cotangent", "cov_cotangent", "cross_cov_cotangent"};
    const Array* moments[] = {&out.mean, &out.cov, &out.cross_cov};
    for (int k = 0; k < 3; ++k) {
      require_finite(names[k], given[k]);
      by[k] = broadcast(names[k], given[k], moments[k]->shape, "to match its moment");
    }
    out.wrt_mean = Array(batch + Shape{D});
    out.wrt_cov = Array(batch + Shape{D, D});
  }
  for_each_item(
      batch.size(), load_of(piece, 1),
      [&](int threads) { return PieceWorkspace(piece, {noise}, given != nullptr, threads); },
      [&](PieceWorkspace& work, Index k) {
        require_item(
            work.propagate(means.item(batch, k), covs.item(batch, k),
                           {&out.mean[k * E], &out.cov[k * E * E], &out.cross_cov[k * D * E]}),
            batch, k);
        if (!given) return;
        require_item(work.vjp({&by[0][k * E], &by[1][k * E * E], &by[2][k * D * E]},
                              {&out.wrt_mean[k * D], &out.wrt_cov[k * D * D]}),
                     batch, k);
      });
  return out;
}

}  // namespace

PieceMoments propagate(const Piece& piece, const ArrayView& mean, const ArrayView& cov,
                       bool noise) {
  return run_batch(piece, mean, cov, noise, nullptr);
}

PieceMoments vjp(const Piece& piece, const ArrayView& mean, const ArrayView& cov, bool noise,
                 const ArrayView& mean_cotangent, const ArrayView& cov_cotangent,
                 const ArrayView& cross_cov_cotangent) {
  const ArrayView given[] = {mean_cotangent, cov_cotangent, cross_cov_cotangent};
  return run_batch(piece, mean, cov, noise, given);
}

}  // namespace gaussprop
