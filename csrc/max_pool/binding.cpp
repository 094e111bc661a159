#include "common/binding.h"

#include "max_pool/problem.h"

namespace physio_ext {

void bind_max_pool(py::module_& module) {
  module.def("max_pool", [](Target target, int threads, Index width, Index stride, Index padding,
                            const py::kwargs& tensors) {
    with_dtype_of(tensors, "x", [&](auto zero) {
      MaxPoolProblem<decltype(zero)> problem{};
      problem.threads = threads;
      problem.width = width;
      problem.stride = stride;
      problem.padding = padding;
      read(tensors, "x", problem.x);
      read(tensors, "output", problem.output);
      read(tensors, "grad", problem.grad);
      read(tensors, "grad_x", problem.grad_x);
      target.prefer_huge_pages(problem.output ? problem.output : problem.grad_x);
      target.launch([&](auto set) { max_pool<set.value>(problem); });
    });
  });
}

}  // namespace physio_ext
