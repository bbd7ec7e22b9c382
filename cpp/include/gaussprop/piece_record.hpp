#pragma once

#include "gaussprop/piece.hpp"
#include "gaussprop/record.hpp"

// Pieces to and from the model file.
namespace gaussprop {

/// Throws std::invalid_argument if the piece holds a custom one.
Record to_record(const Piece& piece);

/// Any built-in piece, composition or Gaussian process. A record that is not a valid one throws
/// std::invalid_argument.
Piece restore_piece(const Record& record);

}  // namespace gaussprop
