// output = relu((x - mean) / sqrt(variance + eps) × weight + bias + residual), where the ReLU and
// the residual are optional, and its gradients: what is asked.
//
// Every [B,C,L] array has its channels adjacent in memory.
#pragma once

#include "common/isa.h"
#include "common/view.h"

namespace physio_ext {

template <class T>
struct BatchNormProblem {
  int threads;
  bool training;  // the statistics are the batch's own
  double eps;
  View<const T, 3> x;
  View<const T, 1> weight;
  View<T, 2> statistics;  // [2,C]: mean and variance. Written only by a training forward pass.

  // Forwards.
  View<const T, 1> bias;
  View<const T, 3> residual;
  bool relu;
  View<T, 3> output;

  // Backwards. `activated` is the output, if there was a ReLU.
  View<const T, 3> grad, activated;
  View<T, 3> grad_x, grad_residual;
  View<T, 1> grad_weight, grad_bias;
};

template <Isa, class T>
void batch_norm(const BatchNormProblem<T>& problem);

}  // namespace physio_ext
