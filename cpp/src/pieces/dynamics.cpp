#include "base/checks.hpp"
#include "pieces/node.hpp"

namespace gaussprop::pieces {
namespace {

Piece on_angle_features(const Piece& process, Index inputs, const std::vector<Index>& angles) {
  const Piece whole = chain({angle_features(inputs, angles), process});
  const std::vector<InputScale>& seen = process.node().input_scales;
  if (seen.empty()) return whole;
  // The other inputs reach the process first, in order. An angle's unit is the radian.
  std::vector<InputScale> scales(inputs);
  for (Index d = 0, next = 0; d < inputs; ++d) {
    if (std::find(angles.begin(), angles.end(), d) == angles.end()) scales[d] = seen[next++];
  }
  return with_input_scales(whole, std::move(scales));
}

}  // namespace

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
  const Piece learned = angles.empty() ? process : on_angle_features(process, D, angles);
  if (!known) return rename(learned, std::move(recipe));
  recipe.parts.push_back(*known);
  return rename(sum({learned, *known}), std::move(recipe));
}

}  // namespace gaussprop::pieces
