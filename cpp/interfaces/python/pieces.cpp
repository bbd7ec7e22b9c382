#include <pybind11/stl.h>

#include "custom_piece.hpp"
#include "gaussprop/piece_record.hpp"

namespace gaussprop::python {
namespace {

Piece build(std::string kind, const std::map<std::string, py::object>& arrays,
            std::vector<Piece> parts) {
  Recipe recipe{std::move(kind), {}, std::move(parts)};
  for (const auto& [name, value] : arrays) {
    recipe.arrays[name] = Array(Argument(value, name.c_str()));
  }
  return without_gil([&] { return Piece(recipe); });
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
      .def("to_record", py::overload_cast<const Piece&>(&to_record), Unlocked())
      .def("with_parameters",
           [](const Piece& piece, py::handle parameters) {
             const Argument values(parameters, "parameters");
             return without_gil([&] { return piece.with_parameters(values); });
           })
      .def("array",
           [](py::handle self, const std::string& name) -> py::object {
             const auto& arrays = self.cast<const Piece&>().recipe().arrays;
             return arrays.count(name) ? read_only(arrays.at(name), self) : py::none();
           })
      .def("with_names", &Piece::with_names)
      .def_property_readonly("names", &Piece::names)
      .def_property_readonly("inputs", &Piece::inputs)
      .def_property_readonly("outputs", &Piece::outputs)
      .def_property_readonly("holds_custom", &Piece::holds_custom)
      .def_property_readonly("kind", [](const Piece& piece) { return piece.recipe().kind; })
      .def_property_readonly("parts", [](const Piece& piece) { return piece.recipe().parts; })
      .def_property_readonly("process", [](const Piece& piece) { return piece.recipe().process; })
      .def_property_readonly("custom",
                             [](const Piece& piece) -> py::object {
                               const auto* custom =
                                   static_cast<const PythonPiece*>(piece.recipe().custom.get());
                               return custom ? custom->owner() : py::none();
                             })
      .def_property_readonly("parameters",
                             [](const Piece& piece) { return to_numpy(Array(piece.parameters())); })
      .def_property_readonly("parameter_scales", [](const Piece& piece) {
        return to_numpy(Array(piece.parameter_scales()));
      });
}

}  // namespace gaussprop::python
