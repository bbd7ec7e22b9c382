#pragma once

#include "switching/conditionals.hpp"
#include "switching/parameters.hpp"
#include "switching/response.hpp"
#include "switching/transitions.hpp"

namespace gaussprop::switching {

/// The parameters, and every table that depends on them alone.
struct Model {
  explicit Model(const SwitchingParameters& given)
      : parameters(given),
        transitions(parameters),
        response(parameters),
        conditionals(parameters, response) {}

  const Parameters parameters;
  const Transitions transitions;
  const Response response;
  const Conditionals conditionals;
};

}  // namespace gaussprop::switching
