#pragma once

#include "gaussprop/record.hpp"
#include "gaussprop/switching.hpp"

namespace gaussprop {

Record to_record(const SwitchingModel& model);

/// Throws std::invalid_argument if the record is not a valid switching model.
SwitchingModel restore_switching_model(const Record& record);

}  // namespace gaussprop
