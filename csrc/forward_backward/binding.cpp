#include "forward_backward/binding.h"

namespace physio_ext {

void bind_forward_backward(py::module_& module) {
  py::enum_<Task>(module, "Task")
      .value("smooth", Task::smooth)
      .value("filter", Task::filter)
      .value("decode", Task::decode);

  module.def(
      "forward_backward", [](Target target, int threads, Task task, const py::kwargs& tensors) {
        with_dtype_of(tensors, "log_emission", [&](auto zero) {
          View<const decltype(zero), 3> log_emission;
          read(tensors, "log_emission", log_emission);
          const auto problem = read_chain(target, task, threads, log_emission, tensors);
          target.launch([&](auto set) { forward_backward<set.value>(problem, log_emission); },
                        [&](auto queue) { cuda::forward_backward(queue, problem, log_emission); });
        });
      });
}

}  // namespace physio_ext
