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

/// The Gaussian inputs of one call.
class Inputs {
 public:
  Inputs(const Piece& piece, const ArrayView& mean, const ArrayView& cov)
      : piece_(piece),
        D_(piece.inputs()),
        E_(piece.outputs()),
        reason_("to match the piece's " + counted(D_, "input")),
        means_("mean", mean, {D_}, reason_),
        covs_("cov", cov, {D_, D_}, reason_),
        batch_(broadcast_batches("mean", means_.axes, "cov", covs_.axes)) {}

  const Shape& batch() const noexcept { return batch_; }

  PieceMoments make_moments() const {
    return {Array(batch_ + Shape{E_}),
            Array(batch_ + Shape{E_, E_}),
            Array(batch_ + Shape{D_, E_}),
            {},
            {}};
  }

  /// Sets each item's moments, and then calls then(workspace, item), which takes `reverse` passes.
  template <class Then>
  void propagate(bool noise, Index reverse, PieceMoments& out, Then then) const {
    for_each_item(
        batch_.size(), load_of(piece_, 1.0 + reverse),
        [&](int threads) { return PieceWorkspace(piece_, {noise}, reverse > 0, threads); },
        [&](PieceWorkspace& work, Index k) {
          const MomentsView moments{&out.mean[k * E_], &out.cov[k * E_ * E_],
                                    &out.cross_cov[k * D_ * E_]};
          require_item(work.propagate(means_.item(batch_, k), covs_.item(batch_, k), moments),
                       batch_, k);
          then(work, k);
        });
  }

 private:
  const Piece& piece_;
  Index D_, E_;
  std::string reason_;
  Batched means_, covs_;
  Shape batch_;
};

}  // namespace

PieceMoments propagate(const Piece& piece, const ArrayView& mean, const ArrayView& cov,
                       bool noise) {
  const Inputs inputs(piece, mean, cov);
  require_memory(8.0 * inputs.batch().size() * moments_size(piece.inputs(), piece.outputs()),
                 "this batch", "split it");
  PieceMoments out = inputs.make_moments();
  inputs.propagate(noise, 0, out, [](PieceWorkspace&, Index) {});
  return out;
}

PieceMoments vjp(const Piece& piece, const ArrayView& mean, const ArrayView& cov, bool noise,
                 const ArrayView& mean_cotangent, const ArrayView& cov_cotangent,
                 const ArrayView& cross_cov_cotangent) {
  const Index D = piece.inputs(), E = piece.outputs();
  const Inputs inputs(piece, mean, cov);
  const Shape& batch = inputs.batch();
  require_memory(16.0 * batch.size() * gaussian_size(D + E), "this batch", "split it");
  PieceMoments out = inputs.make_moments();
  const auto full = [](const char* name, const ArrayView& given, const Array& moment) {
    require_finite(name, given);
    return broadcast(name, given, moment.shape, "to match its moment");
  };
  Array by[] = {full("mean_cotangent", mean_cotangent, out.mean),
                full("cov_cotangent", cov_cotangent, out.cov),
                full("cross_cov_cotangent", cross_cov_cotangent, out.cross_cov)};
  out.wrt_mean = Array(batch + Shape{D});
  out.wrt_cov = Array(batch + Shape{D, D});
  inputs.propagate(noise, 1, out, [&](PieceWorkspace& work, Index k) {
    require_item(work.vjp({&by[0][k * E], &by[1][k * E * E], &by[2][k * D * E]},
                          {&out.wrt_mean[k * D], &out.wrt_cov[k * D * D]}),
                 batch, k);
  });
  return out;
}

PieceJacobians jacobians(const Piece& piece, const ArrayView& mean, const ArrayView& cov,
                         bool noise) {
  const Index D = piece.inputs(), E = piece.outputs(), size = moments_size(D, E);
  const Inputs inputs(piece, mean, cov);
  require_memory(8.0 * inputs.batch().size() * size * (1 + gaussian_size(D)), "a set of Jacobians",
                 "use vjp, or split the batch");
  const auto room = [D](const Array& moment) {
    return PieceJacobian{Array(moment.shape + Shape{D}), Array(moment.shape + Shape{D, D})};
  };
  PieceJacobians out{inputs.make_moments(), {}, {}, {}};
  out.mean = room(out.moments.mean);
  out.cov = room(out.moments.cov);
  out.cross_cov = room(out.moments.cross_cov);
  const auto row = [D](PieceJacobian& of, Index at) {
    return GradientView{&of.wrt_mean[at * D], &of.wrt_cov[at * D * D]};
  };
  inputs.propagate(noise, size, out.moments, [&](PieceWorkspace& work, Index k) {
    Listener listen(piece.node().work + size + gaussian_size(D));
    Vector unit = Vector::Zero(size);
    const auto differentiate = [&](Index entry, GradientView gradient) {
      listen();
      unit[entry] = 1;
      require_item(work.vjp({&unit[0], &unit[E], &unit[gaussian_size(E)]}, gradient),
                   inputs.batch(), k);
      unit[entry] = 0;
    };
    for (Index i = 0; i < E; ++i) {
      differentiate(i, row(out.mean, k * E + i));
      for (Index j = 0; j <= i; ++j) {
        const GradientView own = row(out.cov, (k * E + i) * E + j),
                           mirror = row(out.cov, (k * E + j) * E + i);
        differentiate(E + i * E + j, own);
        Values(mirror.mean, D) = Values(own.mean, D);
        Values(mirror.cov, D * D) = Values(own.cov, D * D);
      }
    }
    for (Index at = 0; at < D * E; ++at) {
      differentiate(gaussian_size(E) + at, row(out.cross_cov, k * D * E + at));
    }
  });
  return out;
}

}  // namespace gaussprop
