#include "common/binding.h"

#include "segment_encoder/problem.h"

namespace physio_ext {

void bind_segment_encoder(py::module_& module) {
  module.def("encoder_stage", [](Target target, int threads, Index segments, int source_stride,
                                 int stride, bool backward, const py::kwargs& tensors) {
    with_dtype_of(tensors, tensors.contains("samples") ? "samples" : "stored", [&](auto zero) {
      StageProblem<decltype(zero)> problem{};
      problem.threads = threads;
      problem.segments = segments;
      problem.source_stride = source_stride;
      problem.stride = stride;
      problem.backward = backward;
      read(tensors, "samples", problem.samples);
      read(tensors, "stored", problem.stored);
      read(tensors, "fill", problem.fill);
      read(tensors, "gain", problem.gain);
      read(tensors, "shift", problem.shift);
      read(tensors, "origin", problem.origin);
      read(tensors, "weight", problem.weight);
      read(tensors, "direction", problem.direction);
      read(tensors, "pooled", problem.pooled);
      read(tensors, "moments", problem.moments);
      read(tensors, "sums", problem.sums);
      read(tensors, "grad_pooled", problem.grad_pooled);
      read(tensors, "grad_moments", problem.grad_moments);
      read(tensors, "grad_sums", problem.grad_sums);
      read(tensors, "grad_stored", problem.grad_stored);
      read(tensors, "grad_gain", problem.grad_gain);
      read(tensors, "grad_shift", problem.grad_shift);
      read(tensors, "grad_weight", problem.grad_weight);
      target.prefer_huge_pages(backward ? problem.grad_stored : problem.pooled);
      target.launch([&](auto set) { encoder_stage<set.value>(problem); },
                    [&](auto queue) { cuda::encoder_stage(queue, problem); });
    });
  });

  module.def("window_moments",
             [](Target target, int threads, int stride, const py::kwargs& tensors) {
               with_dtype_of(tensors, "samples", [&](auto zero) {
                 WindowProblem<decltype(zero)> problem{};
                 problem.threads = threads;
                 problem.stride = stride;
                 read(tensors, "samples", problem.samples);
                 read(tensors, "fill", problem.fill);
                 read(tensors, "mean", problem.mean);
                 read(tensors, "covariance", problem.covariance);
                 target.launch([&](auto set) { window_moments<set.value>(problem); },
                               [&](auto queue) { cuda::window_moments(queue, problem); });
               });
             });
}

}  // namespace physio_ext
