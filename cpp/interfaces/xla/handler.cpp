#include "handler.hpp"

#include <algorithm>
#include <stdexcept>

#include "gaussprop/propagate.hpp"
#include "models.hpp"

namespace gaussprop::xla {
namespace {

void require_signature(bool holds) {
  if (!holds) throw std::invalid_argument("the call's buffers do not fit its Gaussian process");
}

/// A buffer as doubles, which are a copy only if it holds float32.
class Doubles : public ArrayView {
 public:
  Doubles() = default;
  explicit Doubles(const Buffer& buffer) : buffer_(&buffer) {
    require_signature(buffer.type == kFloat32 || buffer.type == kFloat64);
    for (int axis = 0; axis < buffer.rank; ++axis) shape.append(buffer.lengths[axis]);
    if (narrow()) copy_.resize(shape.size());
    data = values();
  }

  bool narrow() const { return buffer_->type == kFloat32; }
  double* values() { return narrow() ? copy_.data() : static_cast<double*>(buffer_->data); }
  void load() { std::copy_n(floats(), copy_.size(), copy_.begin()); }
  void store() const { std::copy(copy_.begin(), copy_.end(), floats()); }

 private:
  float* floats() const { return static_cast<float*>(buffer_->data); }

  const Buffer* buffer_ = nullptr;
  std::vector<double> copy_;
};

std::string_view message_in(const Buffer& buffer) {
  require_signature(buffer.type == kBytes && buffer.rank == 1);
  return {static_cast<const char*>(buffer.data), static_cast<std::size_t>(buffer.lengths[0])};
}

void execute(const Buffers& arguments, const Buffers& results, MomentOptions options) {
  require_signature(arguments.count == 3 && (results.count == 3 || results.count == 9));
  const SharedModel model = find_model(message_in(*arguments.items[0]));
  Doubles mean(*arguments.items[1]), given(*arguments.items[2]);
  mean.load();
  given.load();
  options.tolerance = {given.narrow() ? Precision::float32 : Precision::float64, true};
  const Batch batch(*model, mean, given);

  const Index D = model->inputs(), E = model->outputs();
  const Index sizes[] = {E, E * E, D * E};
  Doubles out[9];
  for (int k = 0; k < results.count; ++k) {
    out[k] = Doubles(*results.items[k]);
    const Index size = k < 3 ? sizes[k] : sizes[(k - 3) / 2] * (k % 2 == 1 ? D : D * D);
    require_signature(out[k].shape.size() == batch.shape().size() * size);
  }
  const MomentsView moments{out[0].values(), out[1].values(), out[2].values()};
  const auto from = [&](int k) { return GradientView{out[k].values(), out[k + 1].values()}; };
  if (results.count == 3) {
    batch.propagate(options, moments);
  } else {
    batch.jacobians(options, moments, {from(3), from(5), from(7)});
  }
  for (int k = 0; k < results.count; ++k) out[k].store();
}

/// The records in abi.hpp are those of every minor version, so the handler claims XLA's own.
/// The older releases of jaxlib pass no `api` with this question, and are at version 0.1.
void describe(const Api* api, Metadata& metadata) {
  metadata.version = {{sizeof(Version), nullptr}, kMajorVersion, api ? api->version.minor : 1};
  metadata.traits = 0;
}

}  // namespace

template <bool noise>
Error* propagate(CallFrame* frame) noexcept {
  if (Extension* extension = frame->header.extension;
      extension && extension->type == kMetadataExtension) {
    describe(frame->api, *reinterpret_cast<MetadataExtension*>(extension)->metadata);
    return nullptr;
  }
  try {
    execute(frame->arguments, frame->results, {noise});
    return nullptr;
  } catch (const std::exception& error) {
    const bool invalid = dynamic_cast<const std::invalid_argument*>(&error);
    ErrorArguments arguments{{offsetof(ErrorArguments, code) + sizeof(int), nullptr},
                             error.what(),
                             invalid ? kInvalidArgument : kInternal};
    return frame->api->create_error(&arguments);
  }
}

template Error* propagate<false>(CallFrame*) noexcept;
template Error* propagate<true>(CallFrame*) noexcept;

}  // namespace gaussprop::xla
