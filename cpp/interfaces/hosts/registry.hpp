#pragma once

#include <memory>
#include <string_view>

#include "gaussprop/piece.hpp"

// A host's program may outlive its pieces, or run in another process. It therefore holds each piece
// as a message: a digest, and then the piece's file. The digest finds the piece if that is still
// registered, and otherwise it is built again from the file.
namespace gaussprop::hosts {

constexpr std::size_t kDigestSize = 32;

using SharedPiece = std::shared_ptr<const Piece>;

/// Lets this digest find the piece, for as long as the result is held.
SharedPiece register_piece(std::string_view digest, const Piece& piece);

/// Null if the digest is not registered.
SharedPiece registered_piece(std::string_view digest);

/// Throws std::invalid_argument if the message is neither registered nor holds a piece.
SharedPiece find_piece(std::string_view message);

}  // namespace gaussprop::hosts
