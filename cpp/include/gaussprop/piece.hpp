#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gaussprop/gp.hpp"
#include "gaussprop/moments.hpp"
#include "gaussprop/status.hpp"

namespace gaussprop {

namespace pieces {
struct Node;
}
struct Recipe;
class CustomPiece;

/// A function, perhaps uncertain or noisy, that knows its moments at a Gaussian input. Any piece
/// can serve as a transition, an observation, a policy or a cost.
///
/// It is immutable, cheap to copy, and may be shared by threads. Whatever makes one throws
/// std::invalid_argument if its arguments are not valid.
class Piece {
 public:
  static constexpr Index kMaxWidth = 2000, kMaxParts = 1000;

  Piece(const GaussianProcess& process);
  explicit Piece(std::shared_ptr<const CustomPiece> custom);
  explicit Piece(const Recipe& recipe);
  explicit Piece(std::shared_ptr<const pieces::Node> node) : node_(std::move(node)) {}

  Index inputs() const noexcept;
  Index outputs() const noexcept;
  const Recipe& recipe() const noexcept;
  /// Whether it is, or is made with, a CustomPiece.
  bool holds_custom() const noexcept;

  /// (P,): the parameters of the policies within, in order. Other pieces have none.
  const Array& parameters() const noexcept;
  /// (P,): for each parameter, a change that is neither small nor large.
  const Array& parameter_scales() const noexcept;
  Piece with_parameters(const ArrayView& parameters) const;

  const ColumnNames& names() const noexcept;
  /// The same piece under other names. Its parts keep theirs.
  Piece with_names(ColumnNames names) const;

  /// For the library's own use.
  const pieces::Node& node() const noexcept { return *node_; }
  const std::shared_ptr<const pieces::Node>& shared_node() const noexcept { return node_; }

 private:
  std::shared_ptr<const pieces::Node> node_;
};

/// All that it takes to make a piece again.
struct Recipe {
  /// The name of a function below, "gaussian_process" or "custom".
  std::string kind;
  /// That function's arguments, by name.
  std::map<std::string, Array> arrays = {};
  std::vector<Piece> parts = {};
  std::optional<GaussianProcess> process = {};
  std::shared_ptr<const CustomPiece> custom = {};
};

/// A piece of the user's own. The library calls it from the caller's thread only. In both calls
/// `cross` is the expected slope (Cross::slope).
class CustomPiece {
 public:
  virtual ~CustomPiece() = default;
  virtual Index inputs() const noexcept = 0;
  virtual Index outputs() const noexcept = 0;
  virtual Status propagate(const double* mean, const double* cov, bool noise,
                           MomentsView out) const noexcept = 0;
  /// Sets the gradient of the sum of each moment times its cotangent.
  virtual Status vjp(const double* mean, const double* cov, Cotangents cotangents,
                     GradientView gradient) const noexcept = 0;
};

namespace pieces {

/// matrix x + offset + noise. `matrix` is (E, D), and the others broadcast to (E,) or are zero.
Piece linear(const ArrayView& matrix, const ArrayView& offset = {},
             const ArrayView& noise_std = {});

/// matrix x + offset, with those two as its parameters.
Piece linear_policy(const ArrayView& matrix, const ArrayView& offset = {});

/// Radial basis functions that all but pass through `targets` (n, E) at `centres` (n, D). Its
/// parameters are those two and the logs of `lengthscales` (E, D).
Piece rbf_policy(const ArrayView& centres, const ArrayView& targets, const ArrayView& lengthscales);

/// The inputs at `indices`.
Piece select(Index inputs, const std::vector<Index>& indices);

/// The inputs that are not angles, and then the sine and cosine of each of `angles` in turn.
Piece angle_features(Index inputs, const std::vector<Index>& angles);

/// limits erf(3 sqrt(pi) x / 4) for each input, which rises from -limits to limits.
Piece saturation(const ArrayView& limits);

/// PILCO's limits (9 sin x + sin 3x) / 8 for each input. It reaches its limit at x = pi / 2, and
/// then falls again. Its kind is "saturation", and that of the piece above "monotone_saturation".
Piece periodic_saturation(const ArrayView& limits);

/// (x - target)' W (x - target). `weights` is W (D, D), or its diagonal, or one number for all.
Piece quadratic_cost(const ArrayView& target, const ArrayView& weights);

/// 1 - exp(-(x - target)' W (x - target) / 2).
Piece saturating_cost(const ArrayView& target, const ArrayView& weights);

/// Each part feeds the next, which takes what it is fed for a Gaussian.
Piece chain(const std::vector<Piece>& parts);

/// The outputs of parts that share one input, side by side. Two parts covary through their slopes,
/// which is exact if either is linear.
Piece stack(const std::vector<Piece>& parts);

/// As stack, with the outputs added.
Piece sum(const std::vector<Piece>& parts);

/// The input, followed by the outputs of `part`.
Piece append(const Piece& part);

/// A change of state: `process` on the angle features of state and control, plus `known` on the
/// state and control themselves. `dt` records the length of a step.
Piece dynamics(const Piece& process, const std::vector<Index>& angles,
               const std::optional<Piece>& known = {}, std::optional<double> dt = {});

}  // namespace pieces
}  // namespace gaussprop
