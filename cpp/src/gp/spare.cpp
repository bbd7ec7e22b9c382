#include "gp/spare.hpp"

#include "gp/propagation.hpp"

namespace gaussprop::gp {

void SpareWorkspaces::GiveBack::operator()(Propagation* work) const noexcept {
  delete slot->exchange(work);
}

SpareWorkspaces::~SpareWorkspaces() {
  for (std::atomic<Propagation*>& slot : slots_) delete slot.load();
}

SpareWorkspaces::Lease SpareWorkspaces::borrow(const Model& model, int threads,
                                               bool derivatives) const {
  std::atomic<Propagation*>& slot = slots_[derivatives];
  std::unique_ptr<Propagation> work(slot.exchange(nullptr));
  if (!work || work->threads() != threads) {
    work = std::make_unique<Propagation>(model, threads, derivatives);
  }
  return Lease(work.release(), {&slot});
}

}  // namespace gaussprop::gp
