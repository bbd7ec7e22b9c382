#include "gaussprop/online.hpp"

#include "gp/model.hpp"
#include "pieces/node.hpp"

namespace gaussprop {

bool follows_updates(const Piece& piece) noexcept {
  const std::vector<GaussianProcess>& all = piece.node().processes;
  return std::any_of(all.begin(), all.end(),
                     [](const GaussianProcess& each) { return each.model().is_online(); });
}

Piece snapshot_of(const Piece& piece) {
  if (!follows_updates(piece)) return piece;
  Recipe recipe = piece.recipe();
  if (recipe.process) return gp::snapshot_of(*recipe.process);
  for (Piece& part : recipe.parts) part = snapshot_of(part);
  return Piece(recipe).with_names(piece.names());
}

void UpdateLock::add(const GaussianProcess& process) {
  const auto& mutex = process.model().mutex;
  const auto place = std::lower_bound(mutexes_.begin(), mutexes_.end(), mutex);
  if (mutex && (place == mutexes_.end() || *place != mutex)) mutexes_.insert(place, mutex);
}

void UpdateLock::add(const Piece& piece) {
  for (const GaussianProcess& process : piece.node().processes) add(process);
}

void UpdateLock::add(const std::optional<Piece>& piece) {
  if (piece) add(*piece);
}

void UpdateLock::lock() const {
  for (const auto& mutex : mutexes_) mutex->lock();
}

void UpdateLock::unlock() const noexcept {
  for (const auto& mutex : mutexes_) mutex->unlock();
}

}  // namespace gaussprop
