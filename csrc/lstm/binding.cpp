#include "common/binding.h"

#include "lstm/problem.h"

namespace physio_ext {

void bind_lstm(py::module_& module) {
  module.def("lstm", [](Target target, int threads, int layers, const py::kwargs& tensors) {
    with_dtype_of(tensors, "x", [&](auto zero) {
      LstmProblem<decltype(zero)> problem{};
      problem.threads = threads;
      problem.layers = layers;
      read(tensors, "x", problem.x);
      read(tensors, "parameters", problem.parameters);
      read(tensors, "output", problem.output);
      target.launch([&](auto set) { lstm<set.value>(problem); });
    });
  });
}

}  // namespace physio_ext
