#include <cmath>

#include "base/checks.hpp"
#include "gaussprop/physics.hpp"

namespace gaussprop {
namespace {

/// Reads a recipe that may have come from a file, and so may lack anything.
class Reader {
 public:
  explicit Reader(const Recipe& recipe) : recipe_(recipe) {}

  ArrayView optional(const char* name) const {
    const auto found = recipe_.arrays.find(name);
    return found == recipe_.arrays.end() ? ArrayView{} : found->second;
  }

  ArrayView array(const char* name) const {
    const ArrayView found = optional(name);
    if (!found.given()) lacks(name);
    return found;
  }

  double number(const char* name) const {
    require_shape(name, array(name), {}, "as it is one number");
    return *array(name).data;
  }

  Index count(const char* name) const { return whole(name, number(name)); }

  std::vector<Index> indices(const char* name) const {
    const ArrayView given = array(name);
    if (given.shape.rank() > 1) require_shape(name, given, {given.size()}, "as it is a list");
    std::vector<Index> values;
    for (double value : given) values.push_back(whole(name, value));
    return values;
  }

  const Piece& first_part() const {
    if (recipe_.parts.empty()) lacks("a part");
    return recipe_.parts[0];
  }

 private:
  static Index whole(const char* name, double value) {
    constexpr double kLargestExact = 0x1p53;  // Doubles hold every integer below this.
    if (!(std::abs(value) < kLargestExact) || value != std::floor(value)) {
      Status::invalid("%s must hold whole numbers, got %g", name, value).raise();
    }
    return static_cast<Index>(value);
  }

  [[noreturn]] void lacks(const char* what) const {
    Status::invalid("a piece of kind %s needs %s", recipe_.kind.c_str(), what).raise();
  }

  const Recipe& recipe_;
};

Piece build(const Recipe& recipe) {
  using namespace pieces;
  const Reader in(recipe);
  const std::string& kind = recipe.kind;
  if (kind == "gaussian_process" && recipe.process) return *recipe.process;
  if (kind == "custom") return Piece(recipe.custom);
  if (kind == "linear") {
    return linear(in.array("matrix"), in.optional("offset"), in.optional("noise_std"));
  }
  if (kind == "linear_policy") return linear_policy(in.array("matrix"), in.optional("offset"));
  if (kind == "rbf_policy") {
    return rbf_policy(in.array("centres"), in.array("targets"), in.array("lengthscales"));
  }
  if (kind == "select") return pieces::select(in.count("inputs"), in.indices("indices"));
  if (kind == "angle_features") return angle_features(in.count("inputs"), in.indices("angles"));
  if (kind == "monotone_saturation") return saturation(in.array("limits"));
  if (kind == "saturation") return periodic_saturation(in.array("limits"));
  if (kind == "quadratic_cost") return quadratic_cost(in.array("target"), in.array("weights"));
  if (kind == "saturating_cost") return saturating_cost(in.array("target"), in.array("weights"));
  if (kind == "expression") {
    return expression(in.count("inputs"), in.array("constants"), in.array("instructions"),
                      in.indices("results"));
  }
  if (kind == "chain") return chain(recipe.parts);
  if (kind == "stack") return stack(recipe.parts);
  if (kind == "sum") return sum(recipe.parts);
  if (kind == "append") return append(in.first_part());
  if (kind == "dynamics") {
    std::optional<Piece> known;
    std::optional<double> dt;
    if (recipe.parts.size() > 1) known = recipe.parts[1];
    if (in.optional("dt").given()) dt = in.number("dt");
    DynamicsOptions options;
    if (in.optional("features").given()) options.features = in.indices("features");
    if (in.optional("outputs").given()) options.outputs = in.indices("outputs");
    if (in.optional("inputs").given()) options.inputs = in.count("inputs");
    if (in.optional("states").given()) options.states = in.count("states");
    options.linear = in.optional("linear");
    options.noise_std = in.optional("noise_std");
    options.noise_correlation = in.optional("noise_correlation");
    options.measurement_std = in.optional("measurement_std");
    return dynamics(in.first_part(), in.indices("angles"), known, dt, options);
  }
  Status::invalid("there is no piece of kind '%s'", kind.c_str()).raise();
}

}  // namespace

Piece::Piece(const Recipe& recipe) : Piece(build(recipe)) {}

}  // namespace gaussprop
