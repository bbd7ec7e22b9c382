#include "models.hpp"

#include <deque>
#include <map>
#include <mutex>
#include <string>

#include "gaussprop/gp_record.hpp"

namespace gaussprop::xla {
namespace {

constexpr std::size_t kMostRebuilt = 8;

struct Registry {
  std::mutex lock;
  std::map<std::string, std::weak_ptr<const GaussianProcess>, std::less<>> alive;
  /// The newest of the models that had to be built again, which have no other owner.
  std::deque<SharedModel> rebuilt;
};

// Never destroyed, as XLA's threads may still be running while the process exits.
Registry& registry = *new Registry;

}  // namespace

SharedModel enrol(std::string_view digest, const GaussianProcess& model) {
  const std::lock_guard<std::mutex> guard(registry.lock);
  for (auto entry = registry.alive.begin(); entry != registry.alive.end();) {
    entry = entry->second.expired() ? registry.alive.erase(entry) : std::next(entry);
  }
  auto& known = registry.alive[std::string(digest)];
  SharedModel shared = known.lock();
  if (!shared) known = shared = std::make_shared<const GaussianProcess>(model);
  return shared;
}

SharedModel find_model(std::string_view message) {
  const std::string_view digest = message.substr(0, kDigestSize);
  std::unique_lock<std::mutex> guard(registry.lock);
  if (const auto found = registry.alive.find(digest); found != registry.alive.end()) {
    if (SharedModel model = found->second.lock()) return model;
  }
  guard.unlock();
  SharedModel model =
      enrol(digest, restore_gaussian_process(decode(message.substr(digest.size()))));
  guard.lock();
  registry.rebuilt.push_front(model);
  if (registry.rebuilt.size() > kMostRebuilt) registry.rebuilt.pop_back();
  return model;
}

}  // namespace gaussprop::xla
