#include "gaussprop/record.hpp"

#include <cmath>
#include <utility>

#include "base/checks.hpp"

namespace gaussprop {

void Record::require_kind(const std::string& expected) const {
  if (kind == expected) return;
  refuse("the saved model is of kind '%s', not '%s'", kind.c_str(), expected.c_str());
}

const Array& Record::get(const std::string& name) const {
  const auto found = arrays.find(name);
  if (found == arrays.end()) refuse("the saved %s has no array '%s'", kind.c_str(), name.c_str());
  return found->second;
}

ArrayView Record::find(const std::string& name) const {
  return arrays.count(name) ? ArrayView(get(name)) : ArrayView{};
}

void Record::set_texts(const std::string& name, const std::vector<std::string>& texts) {
  Array bytes;
  for (const std::string& text : texts) {
    if (text.find('\0') != std::string::npos) {
      refuse("%s must not hold a null character", name.c_str());
    }
    for (unsigned char byte : text) bytes.values.push_back(byte);
    bytes.values.push_back(0);
  }
  bytes.shape = {static_cast<Index>(bytes.values.size())};
  if (!texts.empty()) arrays[name] = std::move(bytes);
}

std::vector<std::string> Record::texts(const std::string& name) const {
  std::vector<std::string> list;
  std::string text;
  bool valid = true;
  for (double byte : find(name)) {
    valid = valid && byte >= 0 && byte <= 255 && byte == std::floor(byte);
    if (byte == 0) {
      list.push_back(std::exchange(text, {}));
    } else if (valid) {
      text.push_back(static_cast<char>(static_cast<unsigned char>(byte)));
    }
  }
  if (!valid || !text.empty()) refuse("the saved array '%s' must hold texts", name.c_str());
  return list;
}

void Record::set_names(const ColumnNames& names) {
  set_texts("input_names", names.inputs);
  set_texts("output_names", names.outputs);
}

ColumnNames Record::names() const { return {texts("input_names"), texts("output_names")}; }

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
  if (nested.arrays.empty()) refuse("the saved %s has no part '%s'", kind.c_str(), name.c_str());
  return nested;
}

}  // namespace gaussprop
