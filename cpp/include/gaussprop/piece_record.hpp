#pragma once

#include "gaussprop/online.hpp"
#include "gaussprop/record.hpp"

// Pieces to and from the model file.
namespace gaussprop {

/// Throws std::invalid_argument if the piece holds a custom one. An online model within it is saved
/// as it stands.
Record to_record(const Piece& piece);

/// Any built-in piece, composition or Gaussian process. A record that is not a valid one throws
/// std::invalid_argument.
Piece restore_piece(const Record& record);

/// The whole state, so that the restored model carries on exactly.
Record to_record(const OnlineDynamics& model);
OnlineDynamics restore_online_dynamics(const Record& record);

}  // namespace gaussprop
