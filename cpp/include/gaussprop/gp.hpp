#pragma once

#include <memory>

#include "gaussprop/array.hpp"
#include "gaussprop/names.hpp"

namespace gaussprop {

namespace gp {
struct Model;
}

/// What defines E independent Gaussian processes on n points of D inputs, each with a
/// squared-exponential kernel. All after `targets` broadcast to their shapes.
template <class Values>
struct GpFields {
  Values inputs;        ///< (n, D), or (n,) for one input.
  Values targets;       ///< (n, E), or (n,) for one output.
  Values lengthscales;  ///< (E, D).
  Values signal_std;    ///< (E,).
  Values noise_std;     ///< (E,).
  Values prior_mean;    ///< (E,); zero if not given.
  /// (n, E), optional: a variance added to each target's noise, but not to a prediction's.
  Values extra_noise_var;
  /// For the sparse kinds only: (m, D) for all outputs, or (E, m, D). (m,) serves for one input.
  Values inducing_inputs = {};
  /// (E,), for the sparse kinds only: the variance of the noise between the function and its
  /// inducing values. If not given, it is kInducingNoise signal_std^2.
  Values inducing_noise_var = {};
};

/// This much inducing noise conditions a sparse model like an exact one whose noise_std is 1e-4 of
/// its signal_std, wherever the inducing inputs lie.
constexpr double kInducingNoise = 1e-8;

using GpArguments = GpFields<ArrayView>;
using GpParameters = GpFields<Array>;

/// What a model's variance stands for.
enum class GpKind {
  exact,        ///< The posterior, given every point.
  mean_only,    ///< The posterior mean as a fixed function: a network of radial basis functions.
  variational,  ///< Sparse: the posterior that maximises Titsias's bound on the likelihood.
  fitc,         ///< Sparse: Snelson and Ghahramani's fully independent training conditional.
};

/// A multi-output Gaussian process with its caches: about one n x n array per output, or one and a
/// half m x m if it is sparse.
///
/// It is immutable, cheap to copy, and may be shared by threads.
class GaussianProcess {
 public:
  static constexpr Index kMaxInputs = 1000, kMaxOutputs = 1000;

  /// Copies the arguments. Throws std::invalid_argument if they are not valid, if the model would
  /// not fit in memory, or if its kernel matrix is too near singular to give true moments.
  explicit GaussianProcess(const GpArguments& arguments, GpKind kind = GpKind::exact);
  explicit GaussianProcess(std::shared_ptr<const gp::Model> model) : model_(std::move(model)) {}

  Index inputs() const noexcept;
  Index outputs() const noexcept;
  GpKind kind() const noexcept;

  /// The arguments, at their full shapes.
  const GpParameters& parameters() const noexcept;

  /// (E,): the log marginal likelihood of each output's targets; for the variational kind, its
  /// lower bound.
  const Array& log_likelihood() const noexcept;

  const ColumnNames& names() const noexcept;
  /// The same model under other names. It shares this one's caches.
  GaussianProcess with_names(ColumnNames names) const;

  /// The memory that the model holds.
  Index bytes() const noexcept;

  /// For the library's own use.
  const gp::Model& model() const noexcept { return *model_; }
  const std::shared_ptr<const gp::Model>& shared_model() const noexcept { return model_; }

 private:
  std::shared_ptr<const gp::Model> model_;
  std::shared_ptr<const ColumnNames> names_;
};

}  // namespace gaussprop
