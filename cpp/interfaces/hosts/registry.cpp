#include "registry.hpp"

#include <deque>
#include <map>
#include <mutex>

#include "gaussprop/piece_record.hpp"

namespace gaussprop::hosts {
namespace {

/// Pieces that were built again have no other owner. The newest are kept: this many whatever their
/// size, and more while their files add up to no more than that of one process on 3,000 points.
constexpr std::size_t kFewestKept = 8, kMostFileBytes = 1 << 18;

struct Registry {
  std::mutex lock;
  std::map<std::string, std::weak_ptr<const Piece>, std::less<>> alive;
  std::deque<std::pair<SharedPiece, std::size_t>> rebuilt;
  std::size_t file_bytes = 0;
};

// Never destroyed, as a host's threads may still be running while the process exits.
Registry& registry = *new Registry;

}  // namespace

SharedPiece register_piece(std::string_view digest, const Piece& piece) {
  const std::lock_guard<std::mutex> guard(registry.lock);
  for (auto entry = registry.alive.begin(); entry != registry.alive.end();) {
    entry = entry->second.expired() ? registry.alive.erase(entry) : std::next(entry);
  }
  auto& known = registry.alive[std::string(digest)];
  SharedPiece shared = known.lock();
  if (!shared) known = shared = std::make_shared<const Piece>(piece);
  return shared;
}

SharedPiece registered_piece(std::string_view digest) {
  const std::lock_guard<std::mutex> guard(registry.lock);
  const auto found = registry.alive.find(digest);
  return found == registry.alive.end() ? nullptr : found->second.lock();
}

SharedPiece find_piece(std::string_view message) {
  const std::string_view digest = message.substr(0, kDigestSize),
                         file = message.substr(digest.size());
  if (SharedPiece piece = registered_piece(digest)) return piece;
  if (file.empty()) {
    Status::invalid(
        "a custom piece exists only in the process that made it, and is not in this one")
        .raise();
  }
  SharedPiece piece = register_piece(digest, restore_piece(decode(file)));
  const std::lock_guard<std::mutex> guard(registry.lock);
  registry.rebuilt.emplace_front(piece, file.size());
  registry.file_bytes += file.size();
  while (registry.rebuilt.size() > kFewestKept && registry.file_bytes > kMostFileBytes) {
    registry.file_bytes -= registry.rebuilt.back().second;
    registry.rebuilt.pop_back();
  }
  return piece;
}

}  // namespace gaussprop::hosts
