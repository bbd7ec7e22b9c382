#include <pybind11/stl.h>

#include "../hosts/operation.hpp"
#include "../hosts/registry.hpp"
#include "../xla/handler.hpp"
#include "arrays.hpp"
#include "gaussprop/memory.hpp"

namespace gaussprop::python {
namespace {

py::capsule register_piece(std::string_view digest, const Piece& piece) {
  return {new hosts::SharedPiece(hosts::register_piece(digest, piece)),
          [](void* held) { delete static_cast<hosts::SharedPiece*>(held); }};
}

Piece find_piece(const py::array_t<std::uint8_t, py::array::c_style>& message) {
  const std::string_view bytes(reinterpret_cast<const char*>(message.data()), message.size());
  return without_gil([&] { return *hosts::find_piece(bytes); });
}

py::list run(std::string_view words, const std::vector<Piece>& pieces, const py::list& arguments) {
  std::vector<Argument> held;
  for (py::handle each : arguments) held.emplace_back(each, "an argument");
  std::vector<Array> results;
  run_pieces([&] {
    hosts::run(words, pieces, {held.begin(), held.end()}, [&](const Shape& shape) {
      require_batch_memory(shape, {Shape{}});
      return results.emplace_back(shape).data();
    });
  });
  py::list arrays;
  for (Array& result : results) arrays.append(to_numpy(std::move(result)));
  return arrays;
}

}  // namespace

void bind_hosts(py::module_ module) {
  module.def("register_piece", &register_piece)
      .def("find_piece", &find_piece)
      .def("run", &run)
      .def("xla_handler", [] { return py::capsule(reinterpret_cast<void*>(xla::handle)); });
}

}  // namespace gaussprop::python
