#include "common/binding.h"

#include "gates/problem.h"

namespace physio_ext {
namespace {

template <class T, class S>
void run_gates(Target target, int threads, const py::kwargs& tensors) {
  GatesProblem<T, S> problem{};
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
  target.launch(
      [&](auto set) {
        if constexpr (std::is_same_v<T, S>) gates<set.value>(problem);
      },
      [&](auto queue) { cuda::gates(queue, problem); });
}

}  // namespace

void bind_gates(py::module_& module) {
  module.def("gates", [](Target target, int threads, bool is_bfloat16, const py::kwargs& tensors) {
    if (tensors["x"].attr("itemsize").cast<int>() == 2) {
      if (target.is_cpu()) throw std::invalid_argument("the CPU kernel takes no half precision");
      return (is_bfloat16 ? run_gates<float, BFloat16> : run_gates<float, Half>)(target, threads,
                                                                                 tensors);
    }
    with_dtype_of(tensors, "x", [&](auto zero) {
      run_gates<decltype(zero), decltype(zero)>(target, threads, tensors);
    });
  });
}

}  // namespace physio_ext
