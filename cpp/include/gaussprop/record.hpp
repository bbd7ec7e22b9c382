#pragma once

#include <map>
#include <string>
#include <string_view>

#include "gaussprop/array.hpp"
#include "gaussprop/names.hpp"

// The model file, whose layout is in docs/file-format.md. A file that is truncated, corrupted or
// of a newer version throws std::invalid_argument, and one that cannot be read or written throws
// std::system_error.
namespace gaussprop {

/// Any model, as plain data: what kind it is, and its named arrays.
struct Record {
  std::string kind;
  std::map<std::string, Array> arrays;

  /// Throws std::invalid_argument unless the record is of this kind.
  void require_kind(const std::string& expected) const;

  /// Throws std::invalid_argument if there is no such array.
  const Array& get(const std::string& name) const;

  /// A view that is not `given` if there is no such array.
  ArrayView find(const std::string& name) const;

  /// Keeps a list of texts in an array, a byte to each number. An empty list leaves no array.
  void set_texts(const std::string& name, const std::vector<std::string>& texts);

  /// The list that `set_texts` kept, which is empty if there is no such array.
  std::vector<std::string> texts(const std::string& name) const;

  /// As those two, for the arrays "input_names" and "output_names".
  void set_names(const ColumnNames& names);
  ColumnNames names() const;

  /// Nests another model, whose arrays are then named "name:kind/array".
  void set_part(const std::string& name, Record part);

  /// A copy of a nested model. Throws std::invalid_argument if there is none of that name.
  Record part(const std::string& name) const;
};

/// The bytes of the record's file.
std::string encode(const Record& record);
Record decode(std::string_view bytes);

/// Replaces the file at `path` in one step, once the new one is on disk. A failure leaves the old
/// file whole.
void save(const Record& record, const std::string& path);
Record load(const std::string& path);

}  // namespace gaussprop
