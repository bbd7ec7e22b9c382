#include "gaussprop/switching_record.hpp"

namespace gaussprop {
namespace {

constexpr const char* kKind = "switching_model";

struct Field {
  const char* name;
  ArrayView SwitchingParameters::* member;
  bool required = true;
};

constexpr Field kFields[] = {
    {"means", &SwitchingParameters::means},
    {"covs", &SwitchingParameters::covs},
    {"response", &SwitchingParameters::response},
    {"noise_cov", &SwitchingParameters::noise_cov},
    {"transition_logits", &SwitchingParameters::transition_logits},
    {"stimulus_weights", &SwitchingParameters::stimulus_weights, false},
    {"initial", &SwitchingParameters::initial},
    {"baseline", &SwitchingParameters::baseline, false},
    {"typical_stimuli", &SwitchingParameters::typical_stimuli, false},
    {"noise_autocorrelation", &SwitchingParameters::noise_autocorrelation, false}};

}  // namespace

Record to_record(const SwitchingModel& model) {
  const SwitchingParameters parameters = model.parameters();
  Record record{kKind, {}};
  for (const Field& field : kFields) {
    const ArrayView& array = parameters.*field.member;
    if (array.given()) record.arrays[field.name] = Array(array);
  }
  return record;
}

SwitchingModel restore_switching_model(const Record& record) {
  record.require_kind(kKind);
  SwitchingParameters parameters;
  for (const Field& field : kFields) {
    parameters.*field.member =
        field.required ? ArrayView(record.get(field.name)) : record.find(field.name);
  }
  return SwitchingModel(parameters);
}

}  // namespace gaussprop
