#pragma once

#include <vector>

#include "gp/model.hpp"
#include "linalg/gaussian_input.hpp"

namespace gaussprop::gp {

/// Bounds on what the series between outputs leaves out. docs/gp-mathematics.md derives them.
class SeriesTails {
 public:
  SeriesTails() = default;
  SeriesTails(const Model& model, Arena& arena);

  /// The lowest degree whose tail is provably negligible, or zero if none up to `most` is.
  int lowest_degree(const GaussianInput& input, bool derivatives, int most) noexcept;

 private:
  /// With H = G'G, the prior's variance at degree k is at most e_k, where e_0 = 1 and
  /// (k + 1) e_(k+1) = (trace + k ratio) e_k - slack e_(k-1).
  struct Recurrence {
    double trace, ratio, slack;
    /// e_k and e_(k-1), times the output's squared norm, over the tail that it is allowed.
    double term, last;
  };

  void start(const GaussianInput& input, bool derivatives) noexcept;

  const Model* model_;
  std::vector<Recurrence> recurrences_;
  double* cov_;
};

}  // namespace gaussprop::gp
