// Compiles only if the handler's view of XLA's records agrees with jaxlib's own header.
#include <xla/ffi/api/c_api.h>

#include "xla/abi.hpp"

using namespace gaussprop::xla;

#define SAME(Ours, ours, Theirs, theirs)                                     \
  static_assert(offsetof(Ours, ours) == offsetof(XLA_FFI_##Theirs, theirs)); \
  static_assert(sizeof(Ours{}.ours) == sizeof(XLA_FFI_##Theirs{}.theirs))

SAME(Extension, type, Extension_Base, type);
SAME(Version, major, Api_Version, major_version);
SAME(Version, minor, Api_Version, minor_version);
SAME(Metadata, version, Metadata, api_version);
SAME(Metadata, traits, Metadata, traits);
SAME(MetadataExtension, metadata, Metadata_Extension, metadata);
SAME(ErrorArguments, message, Error_Create_Args, message);
SAME(ErrorArguments, code, Error_Create_Args, errc);
SAME(Api, version, Api, api_version);
SAME(Api, create_error, Api, XLA_FFI_Error_Create);
SAME(Buffer, type, Buffer, dtype);
SAME(Buffer, data, Buffer, data);
SAME(Buffer, rank, Buffer, rank);
SAME(Buffer, lengths, Buffer, dims);
SAME(Buffers, count, Args, size);
SAME(Buffers, items, Args, args);
SAME(Buffers, count, Rets, size);
SAME(Buffers, items, Rets, rets);
SAME(Text, data, ByteSpan, ptr);
SAME(Text, size, ByteSpan, len);
SAME(Attributes, count, Attrs, size);
SAME(Attributes, kinds, Attrs, types);
SAME(Attributes, items, Attrs, attrs);
SAME(CallFrame, header.extension, CallFrame, extension_start);
SAME(CallFrame, api, CallFrame, api);
SAME(CallFrame, arguments, CallFrame, args);
SAME(CallFrame, results, CallFrame, rets);
SAME(CallFrame, attributes, CallFrame, attrs);

static_assert(kMajorVersion == XLA_FFI_API_MAJOR);
static_assert(kMetadataExtension == XLA_FFI_Extension_Metadata);
static_assert(kBytes == XLA_FFI_DataType_U8);
static_assert(kUint32 == XLA_FFI_DataType_U32);
static_assert(kText == XLA_FFI_AttrType_STRING);
static_assert(kFloat32 == XLA_FFI_DataType_F32);
static_assert(kFloat64 == XLA_FFI_DataType_F64);
static_assert(kInvalidArgument == XLA_FFI_Error_Code_INVALID_ARGUMENT);
static_assert(kInternal == XLA_FFI_Error_Code_INTERNAL);
