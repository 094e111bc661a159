#include "common/binding.h"

#include "gates/problem.h"

namespace physio_ext {

void bind_gates(py::module_& module) {
  module.def("gates", [](Target target, int threads, const py::kwargs& tensors) {
    with_dtype_of(tensors, "x", [&](auto zero) {
      GatesProblem<decltype(zero)> problem{};
      problem.threads = threads;
      read(tensors, "x", problem.x);
      read(tensors, "state", problem.state);
      read(tensors, "output", problem.output);
      read(tensors, "grad", problem.grad);
      read(tensors, "grad_x", problem.grad_x);
      read(tensors, "squeeze_weight", problem.parameters.squeeze_weight);
      read(tensors, "squeeze_bias", problem.parameters.squeeze_bias);
      read(tensors, "excite_weight", problem.parameters.excite_weight);
      read(tensors, "excite_bias", problem.parameters.excite_bias);
      read(tensors, "spatial_weight", problem.parameters.spatial_weight);
      read(tensors, "spatial_bias", problem.parameters.spatial_bias);
      read(tensors, "grad_squeeze_weight", problem.gradients.squeeze_weight);
      read(tensors, "grad_squeeze_bias", problem.gradients.squeeze_bias);
      read(tensors, "grad_excite_weight", problem.gradients.excite_weight);
      read(tensors, "grad_excite_bias", problem.gradients.excite_bias);
      read(tensors, "grad_spatial_weight", problem.gradients.spatial_weight);
      read(tensors, "grad_spatial_bias", problem.gradients.spatial_bias);
      target.prefer_huge_pages(problem.output ? problem.output : problem.grad_x);
      target.launch([&](auto set) { gates<set.value>(problem); });
    });
  });
}

}  // namespace physio_ext
