#include <pybind11/stl.h>

#include "arrays.hpp"
#include "gaussprop/physics.hpp"
#include "gaussprop/piece_record.hpp"
#include "locked.hpp"

namespace gaussprop::python {
namespace {

py::array copy(const double* data, const Shape& shape) {
  return to_numpy(Array(ArrayView{data, shape}));
}

/// Copies the arrays that call() returns, whose shapes the Python side has checked.
template <class Call>
Status call_into(std::initializer_list<double*> outputs, Call call) noexcept {
  const GilHeld locked;
  try {
    if (!PyErr_Occurred()) {
      const py::tuple arrays = call();
      std::size_t k = 0;
      for (double* out : outputs) {
        const Argument values(arrays[k++], "a custom piece's result");
        std::copy(values.begin(), values.end(), out);
      }
      return {};
    }
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  } catch (...) {
    wait_for_exit();
  }
  return Status::invalid("a custom piece raised an exception");
}

/// A piece that calls the methods of a gaussprop.pieces.CustomPiece. What they raise stays pending
/// on the thread, for run_pieces.
struct PythonPiece final : CustomPiece {
  PythonPiece(py::object self, Index inputs, Index outputs)
      : owner(std::move(self)), D(inputs), E(outputs) {}
  ~PythonPiece() override {
    const GilHeld locked;
    owner = py::object();
  }

  Index inputs() const noexcept override { return D; }
  Index outputs() const noexcept override { return E; }

  Status propagate(const double* mean, const double* cov, bool noise,
                   MomentsView out) const noexcept override {
    return call_into({out.mean, out.cov, out.cross}, [&] {
      return owner.attr("_forward")(copy(mean, {D}), copy(cov, {D, D}), noise, D, E);
    });
  }

  Status vjp(const double* mean, const double* cov, Cotangents by,
             GradientView gradient) const noexcept override {
    return call_into({gradient.mean, gradient.cov}, [&] {
      return owner.attr("_backward")(copy(mean, {D}), copy(cov, {D, D}), copy(by.mean, {E}),
                                     copy(by.cov, {E, E}), copy(by.cross, {D, E}));
    });
  }

  py::object owner;
  Index D, E;
};

py::object custom_owner(const Piece& piece) {
  const auto* custom = static_cast<const PythonPiece*>(piece.recipe().custom.get());
  return custom ? custom->owner : py::none();
}

Piece build(std::string kind, const std::map<std::string, py::object>& arrays,
            std::vector<Piece> parts) {
  Recipe recipe{std::move(kind), {}, std::move(parts)};
  for (const auto& [name, value] : arrays) {
    recipe.arrays[name] = Array(Argument(value, name.c_str()));
  }
  UpdateLock lock;
  for (const Piece& part : recipe.parts) lock.add(part);
  return with_lock(lock, [&] { return Piece(recipe); });
}

}  // namespace

void bind_pieces(py::module_ module) {
  py::class_<Piece>(module, "Piece")
      .def(py::init(&build))
      .def_static("of_custom",
                  [](py::object owner, Index inputs, Index outputs) {
                    return Piece(std::make_shared<PythonPiece>(std::move(owner), inputs, outputs));
                  })
      .def_static("from_record", &restore_piece, Unlocked())
      .def("to_record",
           [](const Piece& piece) {
             return with_lock(UpdateLock(piece), [&] { return to_record(piece); });
           })
      .def("with_parameters",
           [](const Piece& piece, py::handle parameters) {
             const Argument values(parameters, "parameters");
             return without_gil([&] { return piece.with_parameters(values); });
           })
      .def("with_part",
           [](const Piece& piece, std::size_t index, const Piece& part) {
             Recipe recipe = piece.recipe();
             recipe.parts.at(index) = part;
             return Piece(recipe).with_names(piece.names());
           })
      .def("array",
           [](py::handle self, const std::string& name) -> py::object {
             const auto& arrays = self.cast<const Piece&>().recipe().arrays;
             return arrays.count(name) ? read_only(arrays.at(name), self) : py::none();
           })
      .def("with_names", &Piece::with_names)
      .def_property_readonly("names", &Piece::names)
      // Every rollout asks for these, and making the object above would show in a short one.
      .def("input_names", [](const Piece& piece) { return piece.names().inputs; })
      .def_property_readonly("inputs", &Piece::inputs)
      .def_property_readonly("outputs", &Piece::outputs)
      .def_property_readonly("holds_custom", &Piece::holds_custom)
      .def_property_readonly("declared_angles", &pieces::declared_angles)
      .def_property_readonly("kind", [](const Piece& piece) { return piece.recipe().kind; })
      .def_property_readonly("parts", [](const Piece& piece) { return piece.recipe().parts; })
      .def_property_readonly("process", [](const Piece& piece) { return piece.recipe().process; })
      .def_property_readonly("custom", &custom_owner)
      .def_property_readonly("parameters",
                             [](const Piece& piece) { return to_numpy(Array(piece.parameters())); })
      .def_property_readonly("parameter_scales", [](const Piece& piece) {
        return to_numpy(Array(piece.parameter_scales()));
      });
}

}  // namespace gaussprop::python
