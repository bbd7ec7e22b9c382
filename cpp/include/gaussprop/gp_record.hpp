#pragma once

#include "gaussprop/gp.hpp"
#include "gaussprop/gp_online.hpp"
#include "gaussprop/record.hpp"

// Gaussian processes to and from the model file. A restored model gives bit-identical results on
// the same instruction set. A record that is not a valid model throws std::invalid_argument.
namespace gaussprop {

Record to_record(const GaussianProcess& model);
GaussianProcess restore_gaussian_process(const Record& record);

Record to_record(const OnlineGaussianProcess& model);
OnlineGaussianProcess restore_online_gaussian_process(const Record& record);

}  // namespace gaussprop
