#include "routines.hpp"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <new>
#include <stdexcept>
#include <string_view>

#include "arrays.hpp"
#include "gaussprop/compat_gp.hpp"
#include "gaussprop/compat_switching.hpp"
#include "gaussprop/status.hpp"

namespace gaussprop::mex {
namespace {

struct Call {
  int outputs;
  mxArray** out;
  int inputs;
  const mxArray** in;

  void require(const char* usage, int fewest, int most, int most_outputs) const {
    if (inputs < fewest || inputs > most) {
      Status::invalid("the arguments must be (%s), got %d of them", usage, inputs).raise();
    }
    if (outputs > most_outputs) {
      Status::invalid("there are at most %d outputs, got a call for %d", most_outputs, outputs)
          .raise();
    }
  }

  void give(const std::vector<Array>& results) const {
    for (int k = 0; k < std::max(outputs, 1); ++k) out[k] = write(results[k]);
  }
};

void gpPo(const Call& call) {
  call.require("X, input, target, m, s", 5, 5, 3);
  const Array X = read(call.in[0], "X"), input = read(call.in[1], "input"),
              target = read(call.in[2], "target"), m = read(call.in[3], "m"),
              s = read(call.in[4], "s");
  call.give(compat::gpPo(X, input, target, m, s));
}

void pilco(const Call& call, compat::Routine routine, int most_outputs) {
  call.require("gpmodel, m, s", 3, 3, most_outputs);
  const auto field = [&](const char* name, bool required = true) {
    return read_field(call.in[0], "gpmodel", name, required);
  };
  const Array inputs = field("inputs"), targets = field("targets"), hyp = field("hyp"),
              nigp = field("nigp", false),
              induce = routine == compat::Routine::gp1 ? field("induce", false) : Array(),
              m = read(call.in[1], "m"), s = read(call.in[2], "s");
  call.give(compat::pilco(routine, call.outputs > 3, {inputs, targets, hyp, nigp, induce}, m, s));
}

bool asks_for_literal(const Call& call) {
  if (call.inputs < 3) return false;
  char word[sizeof "literal"];
  if (!mxIsChar(call.in[2]) || mxGetString(call.in[2], word, sizeof word) != 0 ||
      std::strcmp(word, "literal") != 0) {
    Status::invalid("the third argument may only be 'literal'").raise();
  }
  return true;
}

void ssm_variational_density(const Call& call) {
  call.require("params, data[, 'literal']", 2, 3, 1);
  const auto p = [&](const char* name, bool required = true) {
    return read_field(call.in[0], "params", name, required);
  };
  const auto d = [&](const char* name, bool required = true) {
    return read_field(call.in[1], "data", name, required);
  };
  const compat::SsmVariational result = compat::ssm_variational_density(
      {p("H"), p("mu_z"), p("invSigma_z"), p("invSigma_eps"), p("omega"), p("W"), p("u", false)},
      {d("D"), d("L"), d("T"), d("K"), d("tol"), d("y"), d("s"), d("u_idx", false)},
      asks_for_literal(call));
  call.out[0] = write_struct({{"alpha", result.alpha},
                              {"invSigma_qz", result.invSigma_qz},
                              {"Sigma_qz", result.Sigma_qz},
                              {"mu_qz", result.mu_qz},
                              {"q_x", result.q_x}});
  if (!result.converged) {
    mexWarnMsgIdAndTxt("gaussprop:notConverged", "the density did not converge: raise data.tol");
  }
}

void cache_info(const Call& call) {
  call.require("", 0, 0, 1);
  const compat::CacheInfo info = compat::cache_info();
  const auto number = [](Index count) { return Array(Shape{}, static_cast<double>(count)); };
  call.out[0] = write_struct({{"hits", number(info.hits)},
                              {"misses", number(info.misses)},
                              {"models", number(info.models)},
                              {"bytes", number(info.bytes)}});
}

void dispatch(std::string_view name, const Call& call) {
  using compat::Routine;
  if (name == "gpPo") return gpPo(call);
  if (name == "gp0") return pilco(call, Routine::gp0, 3);
  if (name == "gp0d") return pilco(call, Routine::gp0, 9);
  if (name == "gp1") return pilco(call, Routine::gp1, 3);
  if (name == "gp1d") return pilco(call, Routine::gp1, 9);
  if (name == "gp2") return pilco(call, Routine::gp2, 3);
  if (name == "gp2d") return pilco(call, Routine::gp2, 18);
  if (name == "ssmVariationalDensity") return ssm_variational_density(call);
  if (name == "gaussprop_cache_info") return cache_info(call);
  throw std::logic_error("there is no such routine");
}

}  // namespace

void call(const char* name, int nlhs, mxArray* plhs[], int nrhs, const mxArray* prhs[]) {
  // Clearing a routine frees the cached models, as it did the original's persistent variables.
  mexAtExit(compat::clear_cache);
  const char* identifier = "gaussprop:failed";
  char message[1024];
  try {
    return dispatch(name, {nlhs, plhs, nrhs, prhs});
  } catch (const std::bad_alloc&) {
    identifier = "gaussprop:outOfMemory";
    std::snprintf(message, sizeof message, "there is not enough memory for arguments this large");
  } catch (const std::exception& error) {
    if (dynamic_cast<const std::invalid_argument*>(&error)) identifier = "gaussprop:badArgument";
    std::snprintf(message, sizeof message, "%s", error.what());
  }
  // The host may leave by a long jump, so nothing with a destructor is alive here.
  mexErrMsgIdAndTxt(identifier, "%s", message);
}

}  // namespace gaussprop::mex
