#include "common/binding.h"

#include "conv1d/problem.h"

namespace physio_ext {
namespace {

// The gradient of x at positions phase, phase + stride, ... is itself a convolution: of the
// output's gradient, at stride 1, with every stride-th tap in reverse.
template <class T>
Conv1dProblem<T> phase_of_gradient(const Conv1dWeightsProblem<T>& given, View<const T, 3> weight,
                                   View<T, 3> grad_x, Index phase) {
  const Index stride = given.stride, first_tap = (phase + given.padding) % stride;
  const Index taps = divide_up(weight.size[2] - first_tap, stride);
  Conv1dProblem<T> problem{};
  problem.threads = given.threads;
  problem.stride = 1;
  problem.padding = taps - 1 - (phase + given.padding) / stride;
  problem.x = given.grad;
  problem.weight = {taps ? &weight(0, 0, first_tap + (taps - 1) * stride) : weight.data,
                    {weight.size[1], weight.size[0], taps},
                    {weight.stride[1], weight.stride[0], -stride * weight.stride[2]}};
  problem.output = grad_x;
  problem.output.data = &grad_x(0, 0, phase);
  problem.output.size[2] = divide_up(grad_x.size[2] - phase, stride);
  problem.output.stride[2] *= stride;
  return problem;
}

}  // namespace

void bind_conv1d(py::module_& module) {
  module.def("conv1d", [](Target target, int threads, Index stride, Index padding, bool relu,
                          double eps, const py::kwargs& tensors) {
    with_dtype_of(tensors, "x", [&](auto zero) {
      Conv1dProblem<decltype(zero)> problem{};
      problem.threads = threads;
      problem.stride = stride;
      problem.padding = padding;
      problem.relu = relu;
      problem.eps = eps;
      read(tensors, "x", problem.x.values);
      read(tensors, "weight", problem.weight);
      read(tensors, "output", problem.output);
      read(tensors, "bias", problem.bias);
      read(tensors, "mean", problem.mean);
      read(tensors, "variance", problem.variance);
      read(tensors, "norm_weight", problem.norm_weight);
      read(tensors, "norm_bias", problem.norm_bias);
      read(tensors, "residual", problem.residual);
      target.prefer_huge_pages(problem.output);
      target.launch([&](auto set) { conv1d<set.value>(problem); });
    });
  });

  module.def("conv1d_backward", [](Target target, int threads, Index stride, Index padding,
                                   const py::kwargs& tensors) {
    with_dtype_of(tensors, "grad", [&](auto zero) {
      using T = decltype(zero);
      Conv1dWeightsProblem<T> problem{};
      View<const T, 3> weight;
      View<T, 3> grad_x;
      problem.threads = threads;
      problem.stride = stride;
      problem.padding = padding;
      read(tensors, "x", problem.x.values);
      read(tensors, "grad", problem.grad.values);
      read(tensors, "activated", problem.grad.activated);
      read(tensors, "grad_weight", problem.grad_weight);
      read(tensors, "grad_bias", problem.grad_bias);
      read(tensors, "weight", weight);
      read(tensors, "grad_x", grad_x);
      target.prefer_huge_pages(grad_x);
      target.launch([&](auto set) {
        if (problem.grad_weight.size[0]) conv1d_weights<set.value>(problem);
        for (Index phase = 0; grad_x.size[0] && phase < std::min(stride, grad_x.size[2]); ++phase) {
          conv1d<set.value>(phase_of_gradient(problem, weight, grad_x, phase));
        }
      });
    });
  });
}

}  // namespace physio_ext
