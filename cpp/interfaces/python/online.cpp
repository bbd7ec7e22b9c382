#include <pybind11/stl.h>

#include "arrays.hpp"
#include "gaussprop/gp_record.hpp"
#include "gaussprop/piece_record.hpp"
#include "locked.hpp"

namespace gaussprop::python {
namespace {

template <class Online, class Work>
auto locked(const Online& model, Work work) {
  return with_lock(UpdateLock(model.current()), work);
}

/// What both kinds of online model have.
template <class Online>
py::class_<Online> bind_learner(py::module_ module, const char* name,
                                Online restore(const Record&)) {
  py::class_<Online> type(module, name);
  type.def("current", [](const Online& model) { return model.current(); })
      .def("snapshot",
           [](const Online& model) { return locked(model, [&] { return model.snapshot(); }); })
      .def("to_record",
           [](const Online& model) { return locked(model, [&] { return to_record(model); }); })
      .def_static("from_record", restore, Unlocked())
      .def_property_readonly(
          "size", [](const Online& model) { return locked(model, [&] { return model.size(); }); })
      .def_property_readonly("capacity", &Online::capacity);
  return type;
}

OnlineGaussianProcess make_process(const GaussianProcess& model, Index capacity, bool newest) {
  return without_gil([&] {
    return OnlineGaussianProcess(model, capacity, newest ? Keep::newest : Keep::informative);
  });
}

void add(OnlineGaussianProcess& model, py::handle inputs, py::handle targets) {
  const Argument x(inputs, "inputs"), y(targets, "targets");
  locked(model, [&] { model.add(x, y); });
}

void drop(OnlineGaussianProcess& model, Index index) {
  locked(model, [&] { model.drop_point(index).require(); });
}

OnlineDynamics make_dynamics(const Piece& model, std::optional<Index> capacity) {
  return with_lock(UpdateLock(model), [&] { return OnlineDynamics(model, capacity); });
}

int observe(OnlineDynamics& model, py::handle state, py::handle control, py::handle next_state) {
  const Argument x(state, "state"), u = Argument::optional(control, "control"),
                                    y(next_state, "next_state");
  StepOutcome outcome{};
  run_pieces(UpdateLock(model.current()), [&] { outcome = model.observe(x, u, y); });
  return static_cast<int>(outcome);
}

}  // namespace

void bind_online(py::module_ module) {
  bind_learner(module, "OnlineGaussianProcess", restore_online_gaussian_process)
      .def(py::init(&make_process))
      .def("add", &add)
      .def("drop", &drop)
      .def_property_readonly("newest", [](const OnlineGaussianProcess& model) {
        return model.keep() == Keep::newest;
      });
  bind_learner(module, "OnlineDynamics", restore_online_dynamics)
      .def(py::init(&make_dynamics))
      .def("observe", &observe);
  py::class_<UpdateLock>(module, "UpdateLock")
      .def(py::init<>())
      .def("add", py::overload_cast<const Piece&>(&UpdateLock::add))
      .def("__enter__", &UpdateLock::lock, Unlocked())
      .def("__exit__", [](const UpdateLock& lock, const py::args&) { lock.unlock(); });
  module.def("follows_updates", &follows_updates).def("snapshot_of", [](const Piece& piece) {
    return with_lock(UpdateLock(piece), [&] { return snapshot_of(piece); });
  });
}

}  // namespace gaussprop::python
