#include "handler.hpp"

#include <algorithm>
#include <cstring>
#include <list>
#include <stdexcept>

#include "../hosts/operation.hpp"
#include "../hosts/registry.hpp"
#include "../python/interrupts.hpp"

namespace gaussprop::xla {
namespace {

void require_signature(bool holds) {
  if (!holds) throw std::invalid_argument("the call's buffers do not fit its operation");
}

Shape shape_of(const Buffer& buffer) { return {buffer.lengths, buffer.lengths + buffer.rank}; }

/// `copies` keeps the doubles of a buffer that holds them in another form.
ArrayView read(const Buffer& buffer, std::list<Array>& copies) {
  const Shape shape = shape_of(buffer);
  if (buffer.type == kFloat64) return {static_cast<const double*>(buffer.data), shape};
  require_signature((buffer.type == kFloat32 || buffer.type == kUint32) && shape.rank() > 0);
  const Index last = shape[shape.rank() - 1] / (buffer.type == kUint32 ? 2 : 1);
  Array& copy = copies.emplace_back(Shape(shape.begin(), shape.end() - 1) + Shape{last});
  if (buffer.type == kFloat32) {
    std::copy_n(static_cast<const float*>(buffer.data), copy.values.size(), copy.data());
  } else if (!copy.values.empty()) {
    std::memcpy(copy.data(), buffer.data, copy.values.size() * sizeof(double));
  }
  return copy;
}

void execute(const CallFrame& frame) {
  const python::Uninterrupted no_signals;
  const Buffers &operands = frame.arguments, &results = frame.results;
  require_signature(frame.attributes.count == 1 && frame.attributes.kinds[0] == kText);
  const Text& words = *static_cast<const Text*>(frame.attributes.items[0]);
  std::vector<Piece> pieces;
  std::vector<ArrayView> arguments;
  std::list<Array> copies;
  arguments.reserve(operands.count);
  for (int k = 0; k < operands.count; ++k) {
    const Buffer& buffer = *operands.items[k];
    if (buffer.type == kBytes) {
      const std::size_t size = shape_of(buffer).size();
      pieces.push_back(*hosts::find_piece({static_cast<const char*>(buffer.data), size}));
    } else {
      arguments.push_back(read(buffer, copies));
    }
  }

  std::vector<std::vector<double>> unrounded(results.count);
  int given = 0;
  hosts::run({words.data, words.size}, pieces, arguments, [&](const Shape& shape) {
    require_signature(given < results.count && shape_of(*results.items[given]) == shape);
    const Buffer& buffer = *results.items[given];
    std::vector<double>& doubles = unrounded[given++];
    if (buffer.type == kFloat64) return static_cast<double*>(buffer.data);
    require_signature(buffer.type == kFloat32);
    doubles.resize(shape.size());
    return doubles.data();
  });
  require_signature(given == results.count);
  for (int k = 0; k < results.count; ++k) {
    std::copy(unrounded[k].begin(), unrounded[k].end(),
              static_cast<float*>(results.items[k]->data));
  }
}

/// The records in abi.hpp are those of every minor version, so the handler claims XLA's own.
/// The older releases of jaxlib pass no `api` with this question, and are at version 0.1.
void describe(const Api* api, Metadata& metadata) {
  metadata.version = {{sizeof(Version), nullptr}, kMajorVersion, api ? api->version.minor : 1};
  metadata.traits = 0;
}

}  // namespace

Error* handle(CallFrame* frame) noexcept {
  if (Extension* extension = frame->header.extension;
      extension && extension->type == kMetadataExtension) {
    describe(frame->api, *reinterpret_cast<MetadataExtension*>(extension)->metadata);
    return nullptr;
  }
  try {
    execute(*frame);
    return nullptr;
  } catch (const std::exception& error) {
    const bool invalid = dynamic_cast<const std::invalid_argument*>(&error);
    ErrorArguments arguments{{offsetof(ErrorArguments, code) + sizeof(int), nullptr},
                             error.what(),
                             invalid ? kInvalidArgument : kInternal};
    return frame->api->create_error(&arguments);
  }
}

}  // namespace gaussprop::xla
