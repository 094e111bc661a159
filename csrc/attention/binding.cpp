#include "common/binding.h"

#include "attention/problem.h"

namespace physio_ext {

void bind_attention(py::module_& module) {
  module.def("attention", [](Target target, int threads, double scale, const py::kwargs& tensors) {
    with_dtype_of(tensors, "q", [&](auto zero) {
      AttentionProblem<decltype(zero)> problem{};
      problem.threads = threads;
      problem.scale = scale;
      read(tensors, "q", problem.q);
      read(tensors, "k", problem.k);
      read(tensors, "v", problem.v);
      read(tensors, "output", problem.output);
      read(tensors, "softmax", problem.softmax);
      read(tensors, "grad", problem.grad);
      read(tensors, "grad_q", problem.grad_q);
      read(tensors, "grad_k", problem.grad_k);
      read(tensors, "grad_v", problem.grad_v);
      if (!problem.grad_k) target.prefer_huge_pages(problem.output);
      for (const auto& made : {problem.grad_q, problem.grad_k, problem.grad_v})
        target.prefer_huge_pages(made);
      target.launch([&](auto set) { attention<set.value>(problem); },
                    [&](auto queue) { cuda::attention(queue, problem); });
    });
  });
}

}  // namespace physio_ext
