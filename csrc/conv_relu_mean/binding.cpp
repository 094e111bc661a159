#include "common/binding.h"

#include "conv_relu_mean/problem.h"

namespace physio_ext {

void bind_conv_relu_mean(py::module_& module) {
  module.def("conv_relu_mean",
             [](Target target, int threads, Index slices, const py::kwargs& tensors) {
               with_dtype_of(tensors, "x", [&](auto zero) {
                 ConvProblem<decltype(zero)> problem{};
                 problem.threads = threads;
                 problem.slices = slices;
                 read(tensors, "x", problem.x);
                 read(tensors, "weight", problem.weight);
                 read(tensors, "active", problem.active);
                 read(tensors, "bias", problem.bias);
                 read(tensors, "means", problem.means);
                 read(tensors, "grad_means", problem.grad_means);
                 read(tensors, "grad_weight", problem.grad_weight);
                 read(tensors, "grad_bias", problem.grad_bias);
                 target.launch([&](auto set) { conv_relu_mean<set.value>(problem); });
               });
             });
}

}  // namespace physio_ext
