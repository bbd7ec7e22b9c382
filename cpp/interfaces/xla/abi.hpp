#pragma once

#include <cstddef>
#include <cstdint>

// The few records of XLA's foreign function interface that a handler reads. They belong to its
// stable C ABI, and are declared here so that building needs no jaxlib. Each is a prefix of the
// real record, and the tests check every offset and constant against jaxlib's header.
namespace gaussprop::xla {

constexpr int kMajorVersion = 0;
constexpr int kMetadataExtension = 1;
constexpr int kBytes = 6, kUint32 = 8, kFloat32 = 11, kFloat64 = 12;
constexpr int kText = 4;
constexpr int kInvalidArgument = 3, kInternal = 13;

struct Error;

struct Extension {
  std::size_t size;
  int type;
  Extension* next;
};

/// How most records start.
struct Header {
  std::size_t size;
  Extension* extension;
};

struct Version {
  Header header;
  int major, minor;
};

struct Metadata {
  std::size_t size;
  Version version;
  std::uint32_t traits;
};

struct MetadataExtension {
  Extension base;
  Metadata* metadata;
};

struct ErrorArguments {
  Header header;
  const char* message;
  int code;
};

struct Api {
  Header header;
  Version version;
  const void* internal;
  Error* (*create_error)(ErrorArguments*);
};

struct Buffer {
  Header header;
  int type;
  void* data;
  std::int64_t rank;
  const std::int64_t* lengths;
};

struct Buffers {
  Header header;
  std::int64_t count;
  const int* kinds;
  Buffer* const* items;
};

struct Text {
  const char* data;
  std::size_t size;
};

struct Attributes {
  Header header;
  std::int64_t count;
  const int* kinds;
  const Text* const* names;
  const void* const* items;
};

struct CallFrame {
  Header header;
  const Api* api;
  void* context;
  int stage;
  Buffers arguments, results;
  Attributes attributes;
};

}  // namespace gaussprop::xla
