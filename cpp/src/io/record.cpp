#include "gaussprop/record.hpp"

#include "gaussprop/status.hpp"

namespace gaussprop {

void Record::require_kind(const std::string& expected) const {
  if (kind == expected) return;
  Status::invalid("the saved model is of kind '%s', not '%s'", kind.c_str(), expected.c_str())
      .raise();
}

const Array& Record::get(const std::string& name) const {
  const auto found = arrays.find(name);
  if (found == arrays.end()) {
    Status::invalid("the saved %s has no array '%s'", kind.c_str(), name.c_str()).raise();
  }
  return found->second;
}

ArrayView Record::find(const std::string& name) const {
  return arrays.count(name) ? ArrayView(get(name)) : ArrayView{};
}

void Record::set_part(const std::string& name, Record nested) {
  for (auto& [own, array] : nested.arrays) {
    arrays[name + ":" + nested.kind + "/" + own] = std::move(array);
  }
}

Record Record::part(const std::string& name) const {
  const std::string prefix = name + ":";
  Record nested;
  for (const auto& [path, array] : arrays) {
    const std::size_t slash = path.find('/', prefix.size());
    if (path.compare(0, prefix.size(), prefix) != 0 || slash == std::string::npos) continue;
    nested.kind = path.substr(prefix.size(), slash - prefix.size());
    nested.arrays[path.substr(slash + 1)] = array;
  }
  if (nested.arrays.empty()) {
    Status::invalid("the saved %s has no part '%s'", kind.c_str(), name.c_str()).raise();
  }
  return nested;
}

}  // namespace gaussprop
