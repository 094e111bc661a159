#include "common/binding.h"

#include "segment_stats/problem.h"

namespace physio_ext {

void bind_segment_stats(py::module_& module) {
  module.def("segment_stats", [](Target target, int threads, Index segment_length,
                                 const py::kwargs& tensors) {
    with_dtype_of(tensors, "x", [&](auto zero) {
      using T = decltype(zero);
      SegmentProblem<T> problem{};
      problem.threads = threads;
      problem.segment_length = segment_length;
      read(tensors, "x", problem.x);
      read(tensors, "grad_x", problem.grad_x);
      const auto output = [&](const char* name) { return address_of<T>(given(tensors, name)); };
      problem.outputs = {{output("sd"), output("max"), output("mean"), output("min")},
                         output("differences"),
                         output("trend")};
      target.prefer_huge_pages(problem.grad_x);
      target.launch([&](auto set) { segment_stats<set.value>(problem); },
                    [&](auto queue) { cuda::segment_stats(queue, problem); });
    });
  });
}

}  // namespace physio_ext
