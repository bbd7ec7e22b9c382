#pragma once

#include <algorithm>
#include <cmath>

// The arithmetic that a program may use, with its first and second derivatives.
namespace gaussprop::pieces {

/// Files hold these numbers, so new operations go at the end. Python's `OPERATIONS` names them.
// clang-format off
enum class Operation {
  add, subtract, multiply, divide, negate, twice, square, reciprocal,
  sqrt, power, exp, expm1, log, log1p, hypot, erf,
  sin, cos, tan, asin, acos, atan, atan2,
  sinh, cosh, tanh, asinh, acosh, atanh,
  abs, sign, copysign, min, max, floor, ceil, fmod, remainder,
  less, less_equal, equal, not_equal, logical_not, logical_and, logical_or, if_else_zero,
  count
};
// clang-format on

/// f(a, b), and its partial derivatives. An operation of one argument ignores b.
struct Partials {
  double value, a = 0, aa = 0, b = 0, ab = 0, bb = 0;
};

/// Calls `use` with a function from a and b to their Partials. The choice is made once, outside any
/// loop in `use`, and the compiler drops the derivatives that `use` does not read.
template <class Use>
inline void with_partials(Operation operation, Use use) noexcept {
  constexpr double kTwoOverRootPi = 1.1283791670955126;
#define GAUSSPROP_OPERATION(name, expression, ...)       \
  case Operation::name:                                  \
    return use([](double a, [[maybe_unused]] double b) { \
      const double f = expression;                       \
      return Partials{f, __VA_ARGS__};                   \
    })
  using std::copysign, std::cos, std::log, std::pow, std::sin, std::sqrt;
  switch (operation) {
    GAUSSPROP_OPERATION(add, a + b, 1, 0, 1);
    GAUSSPROP_OPERATION(subtract, a - b, 1, 0, -1);
    GAUSSPROP_OPERATION(multiply, a * b, b, 0, a, 1);
    GAUSSPROP_OPERATION(divide, a / b, 1 / b, 0, -f / b, -1 / b / b, 2 * f / b / b);
    GAUSSPROP_OPERATION(negate, -a, -1);
    GAUSSPROP_OPERATION(twice, 2 * a, 2);
    GAUSSPROP_OPERATION(square, a * a, 2 * a, 2);
    GAUSSPROP_OPERATION(reciprocal, 1 / a, -f * f, 2 * f * f * f);
    GAUSSPROP_OPERATION(sqrt, sqrt(a), 0.5 / f, -0.25 / f / a);
    GAUSSPROP_OPERATION(power, pow(a, b), b * pow(a, b - 1), b * (b - 1) * pow(a, b - 2),
                        f * log(a), pow(a, b - 1) * (1 + b * log(a)), f * log(a) * log(a));
    GAUSSPROP_OPERATION(exp, std::exp(a), f, f);
    GAUSSPROP_OPERATION(expm1, std::expm1(a), std::exp(a), std::exp(a));
    GAUSSPROP_OPERATION(log, log(a), 1 / a, -1 / a / a);
    GAUSSPROP_OPERATION(log1p, std::log1p(a), 1 / (1 + a), -1 / (1 + a) / (1 + a));
    GAUSSPROP_OPERATION(hypot, std::hypot(a, b), a / f, b / f * b / f / f, b / f,
                        -a / f * b / f / f, a / f * a / f / f);
    GAUSSPROP_OPERATION(erf, std::erf(a), kTwoOverRootPi * std::exp(-a * a),
                        -2 * a * kTwoOverRootPi * std::exp(-a * a));
    GAUSSPROP_OPERATION(sin, sin(a), cos(a), -f);
    GAUSSPROP_OPERATION(cos, cos(a), -sin(a), -f);
    GAUSSPROP_OPERATION(tan, std::tan(a), 1 + f * f, 2 * f * (1 + f * f));
    GAUSSPROP_OPERATION(asin, std::asin(a), 1 / sqrt(1 - a * a), a * pow(1 - a * a, -1.5));
    GAUSSPROP_OPERATION(acos, std::acos(a), -1 / sqrt(1 - a * a), -a * pow(1 - a * a, -1.5));
    GAUSSPROP_OPERATION(atan, std::atan(a), 1 / (1 + a * a), -2 * a / pow(1 + a * a, 2));
    GAUSSPROP_OPERATION(atan2, std::atan2(a, b), b / (a * a + b * b),
                        -2 * a * b / pow(a * a + b * b, 2), -a / (a * a + b * b),
                        (a * a - b * b) / pow(a * a + b * b, 2), 2 * a * b / pow(a * a + b * b, 2));
    GAUSSPROP_OPERATION(sinh, std::sinh(a), std::cosh(a), f);
    GAUSSPROP_OPERATION(cosh, std::cosh(a), std::sinh(a), f);
    GAUSSPROP_OPERATION(tanh, std::tanh(a), 1 - f * f, -2 * f * (1 - f * f));
    GAUSSPROP_OPERATION(asinh, std::asinh(a), 1 / sqrt(a * a + 1), -a * pow(a * a + 1, -1.5));
    GAUSSPROP_OPERATION(acosh, std::acosh(a), 1 / sqrt(a * a - 1), -a * pow(a * a - 1, -1.5));
    GAUSSPROP_OPERATION(atanh, std::atanh(a), 1 / (1 - a * a), 2 * a / pow(1 - a * a, 2));
    GAUSSPROP_OPERATION(abs, std::abs(a), a == 0 ? 0 : copysign(1, a));
    GAUSSPROP_OPERATION(sign, a > 0 ? 1 : a < 0 ? -1 : a, 0);
    GAUSSPROP_OPERATION(copysign, copysign(a, b), a == 0 ? 0 : copysign(1, a) * copysign(1, b));
    // At a tie, each argument gets half of the derivative.
    GAUSSPROP_OPERATION(min, std::fmin(a, b), a == b ? 0.5 : f == a, 0, a == b ? 0.5 : f == b);
    GAUSSPROP_OPERATION(max, std::fmax(a, b), a == b ? 0.5 : f == a, 0, a == b ? 0.5 : f == b);
    GAUSSPROP_OPERATION(floor, std::floor(a), 0);
    GAUSSPROP_OPERATION(ceil, std::ceil(a), 0);
    GAUSSPROP_OPERATION(fmod, std::fmod(a, b), 1, 0, (f - a) / b);
    GAUSSPROP_OPERATION(remainder, std::remainder(a, b), 1, 0, (f - a) / b);
    GAUSSPROP_OPERATION(less, a < b, 0);
    GAUSSPROP_OPERATION(less_equal, a <= b, 0);
    GAUSSPROP_OPERATION(equal, a == b, 0);
    GAUSSPROP_OPERATION(not_equal, a != b, 0);
    GAUSSPROP_OPERATION(logical_not, a == 0, 0);
    GAUSSPROP_OPERATION(logical_and, a != 0 && b != 0, 0);
    GAUSSPROP_OPERATION(logical_or, a != 0 || b != 0, 0);
    GAUSSPROP_OPERATION(if_else_zero, a != 0 ? b : 0, 0, 0, a != 0 ? 1.0 : 0.0);
    case Operation::count:
      return;
  }
#undef GAUSSPROP_OPERATION
}

}  // namespace gaussprop::pieces
