#pragma once

#include <memory>
#include <string_view>

#include "gaussprop/gp.hpp"

// A compiled program may outlive its model, or run in another process. It therefore carries the
// model as a message: a digest, and then the model's file. The digest finds the model if that is
// still alive, and otherwise it is built again from the file.
namespace gaussprop::xla {

constexpr std::size_t kDigestSize = 32;

using SharedModel = std::shared_ptr<const GaussianProcess>;

/// Lets messages with this digest find the model, for as long as the result is held.
SharedModel enrol(std::string_view digest, const GaussianProcess& model);

/// Throws std::invalid_argument if the message holds no model.
SharedModel find_model(std::string_view message);

}  // namespace gaussprop::xla
