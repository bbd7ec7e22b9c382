#pragma once

#include <string>

#include "linalg/dense.hpp"

// Checks and factors of symmetric matrices. Each verdict is the same in any units.
namespace gaussprop::switching {

/// Whether a covariance must be positive definite, or may be semi-definite.
enum class Rank { full, any };

/// A square F with F F' = `cov`, which is the lower Cholesky factor if there is one. Throws, naming
/// `name`, unless `cov` meets the library's rule for covariances with each feature in units of its
/// own standard deviation. Parameters may have been kept in single precision.
Matrix checked_root(const std::string& name, const Matrix& cov, Rank rank);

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
