#include "common/binding.h"

#include "channels_last/problem.h"

namespace physio_ext {

void bind_channels_last(py::module_& module) {
  module.def("channels_last", [](Target target, int threads, const py::kwargs& tensors) {
    with_dtype_of(tensors, "x", [&](auto zero) {
      ChannelsLastProblem<decltype(zero)> problem{};
      problem.threads = threads;
      read(tensors, "x", problem.x);
      read(tensors, "output", problem.output);
      target.prefer_huge_pages(problem.output);
      target.launch([&](auto set) { copy_channels_last<set.value>(problem); });
    });
  });
}

}  // namespace physio_ext
