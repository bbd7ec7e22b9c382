// CasADi's interface for external functions: `moments`, its Jacobian, and the forward derivative of
// that, which gives Hessians. The interface passes nothing that tells one model from another, so
// each model loads its own copy of this small library.
//
// CasADi is C++, and calls these directly. An exception therefore reaches its user with the
// message, and makes a solver shorten its step.
#include <atomic>
#include <vector>

#include "target.hpp"

namespace {

using gaussprop::casadi::Target;
using Integer = long long;

std::shared_ptr<Target> target;
std::atomic<Integer> references{0};
std::vector<double> zeros;

/// In CasADi's compressed form, where a third entry of 1 marks a dense matrix.
struct Patterns {
  Integer input[3], output[3], jacobian[3];
  /// For arguments that are not read: they have no entries.
  std::vector<Integer> no_output, no_jacobian;
} patterns;

std::vector<Integer> empty_pattern(Integer rows, Integer columns) {
  std::vector<Integer> pattern(3 + columns, 0);
  pattern[0] = rows;
  pattern[1] = columns;
  return pattern;
}

/// CasADi passes null for an input of zeros.
const double* or_zeros(const double* input) { return input ? input : zeros.data(); }

void release() {
  if (--references == 0) target.reset();
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void gaussprop_bind(std::shared_ptr<Target> chosen) {
  target = std::move(chosen);
  const Integer inputs = target->inputs(), outputs = target->outputs();
  patterns = {{inputs, 1, 1},
              {outputs, 1, 1},
              {outputs, inputs, 1},
              empty_pattern(outputs, 1),
              empty_pattern(outputs, inputs)};
  zeros.assign(inputs, 0.0);
}

// x -> y.
int moments(const double** in, double** out, Integer*, double*, int) {
  if (out[0]) target->evaluate(or_zeros(in[0]), out[0]);
  return 0;
}
void moments_incref() { ++references; }
void moments_decref() { release(); }
Integer moments_n_in() { return 1; }
Integer moments_n_out() { return 1; }
const Integer* moments_sparsity_in(Integer) { return patterns.input; }
const Integer* moments_sparsity_out(Integer) { return patterns.output; }

// (x, y) -> J.
int jac_moments(const double** in, double** out, Integer*, double*, int) {
  if (out[0]) target->jacobian(or_zeros(in[0]), out[0]);
  return 0;
}
void jac_moments_incref() { ++references; }
void jac_moments_decref() { release(); }
Integer jac_moments_n_in() { return 2; }
Integer jac_moments_n_out() { return 1; }
const Integer* jac_moments_sparsity_in(Integer which) {
  return which == 0 ? patterns.input : patterns.no_output.data();
}
const Integer* jac_moments_sparsity_out(Integer) { return patterns.jacobian; }

// (x, y, J, dx, dy) -> dJ.
int fwd1_jac_moments(const double** in, double** out, Integer*, double*, int) {
  if (out[0]) target->jacobian_change(or_zeros(in[0]), or_zeros(in[3]), out[0]);
  return 0;
}
void fwd1_jac_moments_incref() { ++references; }
void fwd1_jac_moments_decref() { release(); }
Integer fwd1_jac_moments_n_in() { return 5; }
Integer fwd1_jac_moments_n_out() { return 1; }
const Integer* fwd1_jac_moments_sparsity_in(Integer which) {
  return which == 2 ? patterns.no_jacobian.data() : jac_moments_sparsity_in(which % 3);
}
const Integer* fwd1_jac_moments_sparsity_out(Integer) { return patterns.jacobian; }
}
#pragma GCC visibility pop
