// libFuzzer's target: whatever the bytes, reading them gives a model that can be used and saved
// again, or else std::invalid_argument.

#include <cstdint>
#include <cstdlib>
#include <stdexcept>

#include "gaussprop/gp_record.hpp"
#include "gaussprop/piece_record.hpp"
#include "gaussprop/propagate.hpp"
#include "gaussprop/rollout.hpp"
#include "gaussprop/switching_record.hpp"

using namespace gaussprop;

namespace {

// A small file may rightly describe a model that takes long to run, or reserves much memory.
constexpr Index kWidest = 16, kRoomiest = 100;

template <class Call>
void allow_refusal(Call call) {
  try {
    call();
  } catch (const std::invalid_argument&) {
  }
}

void use(const Piece& piece) {
  const Index D = piece.inputs(), E = piece.outputs();
  if (D > kWidest || E > kWidest) return;
  const auto gaussian = [](Index size) {
    Array cov({size, size});
    for (Index k = 0; k < size; ++k) cov[k * size + k] = 0.1;
    return std::pair(Array({size}, 0.2), cov);
  };
  const Array one(Shape{}, 1.0);
  const auto input = gaussian(D), state = gaussian(E);
  Array M({E}), S({E, E}), V({D, E}), wrt_mean({D}), wrt_cov({D, D});
  allow_refusal([&] {
    Batch(piece, input.first, input.second)
        .vjp({}, {one, one, one}, {M.data(), S.data(), V.data()},
             {wrt_mean.data(), wrt_cov.data()});
  });
  if (D < E) return;
  const Array controls({2, D - E});
  allow_refusal(
      [&] { rollout({piece}, {state.first, state.second, controls}, ModelError::persistent); });
}

void use(OnlineGaussianProcess& model) {
  use(model.snapshot());
  const Array input({model.current().inputs()}, 0.3), target({model.current().outputs()});
  allow_refusal([&] { model.add(input, target); });
  allow_refusal([&] { model.drop_point().require(); });
}

void use(OnlineDynamics& model) {
  const Array values(Shape{model.current().inputs()}, 0.3);
  model.observe(values.data(), values.data(), values.data());
  use(model.snapshot());
}

void use(const SwitchingModel& model) {
  constexpr Index T = 4;
  const SwitchingParameters parameters = model.parameters();
  const ArrayView& weights = parameters.stimulus_weights;
  const Array y({T, parameters.means.shape[1]}, 0.5);
  const Array stimulus = weights.given() ? Array({T, weights.shape[0]}, 1.0) : Array();
  allow_refusal([&] { model.simulate(T, stimulus); });
  InferenceSettings settings;
  settings.max_iter = 3;
  for (InferenceMethod method : {InferenceMethod::mean_field, InferenceMethod::automatic}) {
    settings.method = method;
    allow_refusal([&] { model.infer({y, stimulus}, settings); });
  }
}

template <class Model>
void check(const Record& record, Model restore(const Record&)) {
  std::optional<Model> model;
  allow_refusal([&] { model.emplace(restore(record)); });
  if (!model) return;
  const std::string saved = encode(to_record(*model));
  if (encode(to_record(restore(decode(saved)))) != saved) std::abort();
  use(*model);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  Record record;
  allow_refusal([&] { record = decode({reinterpret_cast<const char*>(data), size}); });
  if (record.kind.empty()) return 0;
  for (double capacity : record.find("capacity")) {
    if (capacity > kRoomiest && capacity < 1e6) return 0;
  }
  if (record.kind == "switching_model") {
    check(record, restore_switching_model);
  } else if (record.kind == "online_gaussian_process") {
    check(record, restore_online_gaussian_process);
  } else if (record.kind == "online_dynamics") {
    check(record, restore_online_dynamics);
  } else {
    check(record, restore_piece);
  }
  return 0;
}
