#include "gaussprop/compat_gp.hpp"

#include <algorithm>

#include "arrays.hpp"

namespace gaussprop::python {
namespace {

/// Up to this many numbers, a copy costs less than giving NumPy an array's own memory.
constexpr Index kMostCopied = 1024;

py::tuple to_tuple(std::vector<Array> outputs) {
  py::tuple arrays(outputs.size());
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    if (outputs[k].shape.size() > kMostCopied) {
      arrays[k] = to_numpy(std::move(outputs[k]));
      continue;
    }
    const Result result(outputs[k].shape);
    std::copy(outputs[k].values.begin(), outputs[k].values.end(), result.data);
    arrays[k] = result.array;
  }
  return arrays;
}

py::tuple gpPo(py::handle X, py::handle input, py::handle target, py::handle m, py::handle s) {
  const Argument hyp(X, "X"), inputs(input, "input"), targets(target, "target"), mean(m, "m"),
      cov(s, "s");
  return to_tuple(without_gil([&] { return compat::gpPo(hyp, inputs, targets, mean, cov); }));
}

py::tuple pilco(int routine, bool derivatives, py::handle inputs, py::handle targets,
                py::handle hyp, py::handle nigp, py::handle induce, py::handle m, py::handle s) {
  const Argument x(inputs, "gpmodel.inputs"), y(targets, "gpmodel.targets"),
      scales(hyp, "gpmodel.hyp"), extra = Argument::optional(nigp, "gpmodel.nigp"),
                                  inducing = Argument::optional(induce, "gpmodel.induce"),
                                  mean(m, "m"), cov(s, "s");
  return to_tuple(without_gil([&] {
    return compat::pilco(static_cast<compat::Routine>(routine), derivatives,
                         {x, y, scales, extra, inducing}, mean, cov);
  }));
}

}  // namespace

void bind_compat_gp(py::module_ module) {
  module.def("gpPo", &gpPo).def("pilco", &pilco).def("clear_cache", &compat::clear_cache);
  module.def("cache_info", [] {
    const compat::CacheInfo info = compat::cache_info();
    return py::make_tuple(info.hits, info.misses, info.models, info.bytes);
  });
}

}  // namespace gaussprop::python
