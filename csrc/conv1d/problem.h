// output[b,o,n] = relu(norm(bias[o] + sum over c, j of weight[o,c,j] x[b,c,n stride + j - padding])
//                      + residual[b,o,n]),
// where all but the sum is optional, and its gradients: what is asked.
//
// Every [B,C,L] array has its channels adjacent in memory.
#pragma once

#include "common/isa.h"
#include "common/view.h"

namespace physio_ext {

// A signal, or the gradient of a ReLU's output along with that output.
template <class T>
struct Conv1dSource {
  View<const T, 3> values, activated;
};

template <class T>
struct Conv1dProblem {
  int threads;
  Index stride, padding;    // the padding may be negative
  Conv1dSource<T> x;        // [B,C,L]
  View<const T, 3> weight;  // [O,C,W]
  View<T, 3> output;        // [B,O,N]

  View<const T, 1> bias;
  View<const T, 1> mean, variance, norm_weight, norm_bias;
  double eps;
  View<const T, 3> residual;
  bool relu;
};

template <class T>
struct Conv1dWeightsProblem {
  int threads;
  Index stride, padding;
  Conv1dSource<T> x, grad;  // [B,C,L], [B,O,N]
  View<T, 3> grad_weight;   // [O,C,W], contiguous
  View<T, 1> grad_bias;     // [O]
};

template <Isa, class T>
void conv1d(const Conv1dProblem<T>& problem);

template <Isa, class T>
void conv1d_weights(const Conv1dWeightsProblem<T>& problem);

}  // namespace physio_ext
