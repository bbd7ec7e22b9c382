#pragma once

#include <string>

#include "linalg/dense.hpp"

// Checks and factors of symmetric matrices. Each verdict is the same in any units.
namespace gaussprop::switching {

/// The lower Cholesky factor. Throws, naming `name`, unless `matrix` is positive definite.
Matrix definite_root(const std::string& name, const dense::ConstRef& matrix);

/// A square F with F F' = `matrix`. Throws, naming `name`, unless that is positive semi-definite.
Matrix semidefinite_root(const std::string& name, const dense::ConstRef& matrix);

/// The Cholesky factor of a matrix that only overflow or rounding could keep from being positive
/// definite. It refuses the model's scale then.
Matrix cholesky_factor(Matrix matrix);

/// The inverse of a lower triangle.
Matrix inverse_of_root(const Matrix& root);

/// root root'.
Matrix outer_square(const dense::ConstRef& root);

/// map matrix map'.
Matrix transformed(const dense::ConstRef& map, const dense::ConstRef& matrix);

/// The refusals of a model, and of data, that double precision cannot hold.
[[noreturn]] void refuse_scale();
[[noreturn]] void refuse_distance();

/// matrix = axes diag(values) axes', with orthonormal axes and ascending values.
struct Eigendecomposition {
  explicit Eigendecomposition(const Matrix& symmetric);
  Matrix axes;
  Vector values;
};

}  // namespace gaussprop::switching
