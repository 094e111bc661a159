// One stage of a stack of convolution, batch norm, ReLU and pooling by two: what is asked.
//
// Batch norm needs the whole batch's statistics before it can be applied, so the stack is cut
// there. A stage finishes one layer and starts the next:
//
//   activation = relu(gain × (source - origin) + shift)
//   z = conv1d(activation, weight, stride);  pooled = the better of each pair of z;  mean, variance
//   of z
//
// Batch norm and ReLU are monotonic, so pooling can come first, if it takes the larger value where
// the norm's weight is positive and the smaller where it is negative. Only `pooled` is stored.
//
// The first stage reads the samples, and its `gain` is a convolution: the first layer, with its
// norm folded in. That layer is the largest and the cheapest, so it is recomputed and never stored.
// The last stage has no `weight`, and sums the activations over time.
//
// Between stages, arrays are [tile, time, channel, lane], contiguous, with a segment in each lane.
// On a GPU there is one lane.
#pragma once

#include "common/isa.h"
#include "common/queue.h"

namespace physio_ext {

template <class T>
struct StageProblem {
  int threads;
  Index segments;  // N
  int source_stride, stride;
  bool backward;

  // The source is one of these.
  View<const T, 2> samples;  // [N,S]
  View<const T, 4> stored;   // [tiles,L,C,lanes]
  View<const T, 1> fill;     // [N], optional: stands in for NaN samples
  View<const T, 2> gain;     // [C,taps], with one tap for `stored`. If absent, there is no ReLU.
  View<const T, 1> shift;    // [C]
  // Optional: [C] for `stored` and [1] for `samples`. Near the source's mean, it keeps an offset
  // from costing the gain's gradient its precision. It has no gradient itself.
  View<const T, 1> origin;

  View<const T, 3> weight;     // [O,C,taps], optional
  View<const T, 1> direction;  // [O]: the next norm's weight. At 0 a pair's first wins.

  // Forwards.
  View<T, 4> pooled;   // [tiles,L',O,lanes], with `weight`
  View<T, 2> moments;  // [2,O], optional: mean and variance. Backwards it is read.
  View<T, 2> sums;     // [N,C], without `weight`

  // Backwards.
  View<const T, 4> grad_pooled;
  View<const T, 2> grad_moments, grad_sums;
  View<T, 4> grad_stored;
  View<T, 2> grad_gain;
  View<T, 1> grad_shift;
  View<T, 3> grad_weight;
};

template <Isa, class T>
void encoder_stage(const StageProblem<T>& problem);

// The mean and covariance, over all segments, of the windows that a convolution reads. They give
// the first layer's batch statistics without running it.
template <class T>
struct WindowProblem {
  int threads, stride;
  View<const T, 2> samples;    // [N,S]
  View<const T, 1> fill;       // [N], optional
  View<double, 1> mean;        // [taps]
  View<double, 2> covariance;  // [taps,taps]
};

template <Isa, class T>
void window_moments(const WindowProblem<T>& problem);

namespace cuda {
template <class T>
void encoder_stage(const Queue& queue, const StageProblem<T>& problem);
template <class T>
void window_moments(const Queue& queue, const WindowProblem<T>& problem);
}  // namespace cuda

PHYSIO_INLINE Index convolved_length(Index length, Index taps, Index stride) {
  return (length - taps) / stride + 1;
}

}  // namespace physio_ext
