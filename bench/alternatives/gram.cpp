// Eigen's product that never allocates, in place of add_gram in gp/kernels/triangles.cpp.
#ifdef GAUSSPROP_ISA
#include "blocks.hpp"
#include "gp/kernels/triangles.hpp"

// The library's own table is compiled here under another name, for its other entries.
namespace gaussprop::simd {
struct Own : Triangles {};
}  // namespace gaussprop::simd
#define Triangles Own
#include "gp/kernels/triangles.cpp"
#undef Triangles

namespace gaussprop::simd {

static void add_gram(double sign, const double* z, Index count, Index used, Index stride,
                     double* out) {
  const auto columns = map(ConstBlock{z, stride, count, stride});
  map(Block{out, stride, used, stride}) +=
      sign * columns.lazyProduct(columns.topRows(used).transpose());
}

template <>
const Triangles& table<Triangles, Isa::GAUSSPROP_ISA>() noexcept {
  const Triangles& own = table<Own, Isa::GAUSSPROP_ISA>();
  static const Triangles changed{own.solve, own.solve_part, own.solve_transposed, add_gram};
  return changed;
}

}  // namespace gaussprop::simd
#endif
