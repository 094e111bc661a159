#include "common/binding.h"

#include "batch_norm/problem.h"

namespace physio_ext {

void bind_batch_norm(py::module_& module) {
  module.def("batch_norm", [](Target target, int threads, bool training, double eps, bool relu,
                              const py::kwargs& tensors) {
    with_dtype_of(tensors, "x", [&](auto zero) {
      BatchNormProblem<decltype(zero)> problem{};
      problem.threads = threads;
      problem.training = training;
      problem.eps = eps;
      problem.relu = relu;
      read(tensors, "x", problem.x);
      read(tensors, "weight", problem.weight);
      read(tensors, "statistics", problem.statistics);
      read(tensors, "bias", problem.bias);
      read(tensors, "residual", problem.residual);
      read(tensors, "output", problem.output);
      read(tensors, "grad", problem.grad);
      read(tensors, "activated", problem.activated);
      read(tensors, "grad_x", problem.grad_x);
      read(tensors, "grad_residual", problem.grad_residual);
      read(tensors, "grad_weight", problem.grad_weight);
      read(tensors, "grad_bias", problem.grad_bias);
      for (const auto& made : {problem.output, problem.grad_x, problem.grad_residual}) {
        target.prefer_huge_pages(made);
      }
      target.launch([&](auto set) { batch_norm<set.value>(problem); });
    });
  });
}

}  // namespace physio_ext
