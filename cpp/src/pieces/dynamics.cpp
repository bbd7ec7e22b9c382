#include "base/checks.hpp"
#include "pieces/node.hpp"

namespace gaussprop::pieces {

Piece dynamics(const Piece& process, const std::vector<Index>& angles,
               const std::optional<Piece>& known, std::optional<double> dt) {
  const Index E = process.outputs(), D = process.inputs() - static_cast<Index>(angles.size());
  Recipe recipe{"dynamics", {{"angles", checked_indices("angles", angles, E)}}, {process}};
  if (D < E) {
    Status::invalid("gp must take the state, with a sine and a cosine for each angle, but it is %s",
                    describe(process).c_str())
        .raise();
  }
  if (dt) require_positive("dt", recipe.arrays["dt"] = scalar(*dt));
  const Piece learned = angles.empty() ? process : chain({angle_features(D, angles), process});
  if (!known) return rename(learned, std::move(recipe));
  recipe.parts.push_back(*known);
  return rename(sum({learned, *known}), std::move(recipe));
}

}  // namespace gaussprop::pieces
