#include <pybind11/stl.h>

#include "arrays.hpp"
#include "gaussprop/propagate.hpp"
#include "locked.hpp"

namespace gaussprop::python {
namespace {

/// NumPy arrays for a batch of moments.
struct MomentResults {
  MomentResults(const Shape& batch, Index D, Index E)
      : mean(batch, {E}), cov(batch, {E, E}), cross(batch, {D, E}) {}

  MomentsView view() const { return {mean.data, cov.data, cross.data}; }
  py::tuple tuple() const { return py::make_tuple(mean.array, cov.array, cross.array); }

  Result mean, cov, cross;
};

/// NumPy arrays for the gradients of an array of numbers.
struct GradientResults {
  GradientResults(const Shape& numbers, Index D) : mean(numbers, {D}), cov(numbers, {D, D}) {}

  GradientView view() const { return {mean.data, cov.data}; }

  Result mean, cov;
};

py::tuple propagate(const Piece& piece, py::handle mean, py::handle cov, bool noise) {
  const Argument m(mean, "mean"), s(cov, "cov");
  const Batch batch(piece, m, s);
  const Index D = piece.inputs(), E = piece.outputs();
  require_batch_memory(batch.shape(), {{(1 + E + D) * E}});
  const MomentResults moments(batch.shape(), D, E);
  run_pieces(UpdateLock(piece), [&] { batch.propagate({noise}, moments.view()); });
  return moments.tuple();
}

py::tuple jacobians(const Piece& piece, py::handle mean, py::handle cov, bool noise) {
  const Argument m(mean, "mean"), s(cov, "cov");
  const Batch batch(piece, m, s);
  const Index D = piece.inputs(), E = piece.outputs();
  const double bytes_each = 8.0 * (1 + E + D) * E * (1 + D + D * D);
  require_memory(bytes_each * batch.shape().size(), "this batch", "use vjp, or split the batch");
  const MomentResults moments(batch.shape(), D, E);
  const GradientResults of_mean(batch.shape() + Shape{E}, D),
      of_cov(batch.shape() + Shape{E, E}, D), of_cross(batch.shape() + Shape{D, E}, D);
  run_pieces(UpdateLock(piece), [&] {
    batch.jacobians({noise}, moments.view(), {of_mean.view(), of_cov.view(), of_cross.view()});
  });
  return py::make_tuple(moments.tuple(), of_mean.mean.array, of_mean.cov.array, of_cov.mean.array,
                        of_cov.cov.array, of_cross.mean.array, of_cross.cov.array);
}

py::tuple vjp(const Piece& piece, py::handle mean, py::handle cov, py::handle mean_cotangent,
              py::handle cov_cotangent, py::handle cross_cotangent, bool noise) {
  const Argument m(mean, "mean"), s(cov, "cov"), by_mean(mean_cotangent, "mean_cotangent"),
      by_cov(cov_cotangent, "cov_cotangent"), by_cross(cross_cotangent, "cross_cov_cotangent");
  const Batch batch(piece, m, s);
  const Index D = piece.inputs(), E = piece.outputs();
  require_batch_memory(batch.shape(), {{2 * (1 + E + D) * E + D + D * D}});
  const MomentResults moments(batch.shape(), D, E);
  const GradientResults gradient(batch.shape(), D);
  run_pieces(UpdateLock(piece), [&] {
    batch.vjp({noise}, {by_mean, by_cov, by_cross}, moments.view(), gradient.view());
  });
  return py::make_tuple(moments.tuple(), gradient.mean.array, gradient.cov.array);
}

py::tuple batch_shape(const Piece& piece, const Lengths& mean, const Lengths& cov) {
  return to_tuple(Batch(piece, shape_only(mean), shape_only(cov)).shape());
}

/// For tests: one propagation, with a say in the algorithm and word of which ran. With
/// `derivatives` it returns the Jacobians of the covariance in place of the moments.
py::tuple run_algorithm(const GaussianProcess& model, py::handle mean, py::handle cov,
                        bool shortcuts, bool derivatives) {
  const Argument m(mean, "mean"), s(cov, "cov");
  if (Batch(model, m, s).shape().rank() > 0) throw py::value_error("this takes no batches");
  const Index D = model.inputs(), E = model.outputs();
  const MomentResults moments({}, D, E);
  const GradientResults of_mean({E}, D), of_cov({E, E}, D), of_cross({D, E}, D);
  Workspace work(model, {false, Cross::covariance, shortcuts}, derivatives);
  if (!derivatives) {
    work.propagate(m.data, s.data, moments.view()).require();
    return py::make_tuple(work.series_degree(), moments.tuple());
  }
  work.jacobians(m.data, s.data, moments.view(), {of_mean.view(), of_cov.view(), of_cross.view()})
      .require();
  return py::make_tuple(work.series_degree(), py::make_tuple(of_cov.mean.array, of_cov.cov.array));
}

}  // namespace

void bind_propagation(py::module_ module) {
  py::class_<Piece>(py::type::of<Piece>())
      .def("propagate", &propagate)
      .def("jacobians", &jacobians)
      .def("vjp", &vjp)
      .def("batch_shape", &batch_shape);

  // Scratch memory is cached for each Piece, so a process keeps the one that it converts to, and
  // has that one's methods.
  const py::type process = py::type::of<GaussianProcess>();
  cache_property(process, "piece", [](const GaussianProcess& self) { return Piece(self); });
  for (const char* name : {"propagate", "jacobians", "vjp", "batch_shape"}) {
    cache_property(process, name,
                   [name](py::handle self) -> py::object { return self.attr("piece").attr(name); });
  }
  module.def_submodule("gp_algorithms").def("run", &run_algorithm);
}

}  // namespace gaussprop::python
