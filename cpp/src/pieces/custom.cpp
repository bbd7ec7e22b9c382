#include "pieces/covariance.hpp"
#include "pieces/node.hpp"

namespace gaussprop {
namespace pieces {
namespace {

class Custom final : public Evaluator {
 public:
  Custom(const CustomPiece& piece, bool noise)
      : Evaluator(piece.inputs(), piece.outputs()), piece_(piece), noise_(noise), covariance_(E) {}

  Status forward(const double* in, double* tape) noexcept override {
    const MomentsView out = unpack(tape, E);
    RETURN_IF_ERROR(piece_.propagate(in, in + D, noise_, out));
    if (Status status = covariance_.check(out.mean, out.cov, tape); !status.ok()) {
      return Status::invalid("a custom piece gave invalid moments: %s", status.message());
    }
    if (ConstValues(out.cross, D * E).allFinite()) return {};
    return Status::invalid("a custom piece gave invalid moments: slope must be finite");
  }

  Status backward(const double* in, const double*, const double* cotangent,
                  double* gradient) noexcept override {
    Status status = piece_.vjp(in, in + D, unpack(cotangent, E), {gradient, gradient + D});
    if (status.ok()) symmetrise(Packed(gradient, D).cov);
    return status;
  }

 private:
  const CustomPiece& piece_;
  bool noise_;
  Covariance covariance_;
};

Piece wrap(const std::shared_ptr<const CustomPiece>& custom) {
  if (!custom) Status::invalid("a custom piece needs its code").raise();
  Node node{{"custom", {}, {}, {}, custom},
            custom->inputs(),
            custom->outputs(),
            [custom](const Mode& mode) { return std::make_unique<Custom>(*custom, mode.noise); }};
  node.concurrent = false;
  return finish(std::move(node));
}

}  // namespace
}  // namespace pieces

Piece::Piece(std::shared_ptr<const CustomPiece> custom) : Piece(pieces::wrap(custom)) {}

}  // namespace gaussprop
