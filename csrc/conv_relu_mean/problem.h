// means[b,o] = mean over n of relu(bias[o] + sum over c, j of weight[o,c,j] x[b,c,n+j]),
// for the N = L - W + 1 positions n: what is asked.
#pragma once

#include "common/isa.h"
#include "common/view.h"

namespace physio_ext {

template <class T>
struct ConvProblem {
  int threads;
  Index slices;  // the batch is cut into this many, so that few filters still fill the threads
  View<const T, 3> x;       // [B,C,L]
  View<const T, 3> weight;  // [O,C,W]

  // Written forwards and read backwards: bit n % 32 of active[b, n / 32, o] says whether the ReLU
  // let position n through. Contiguous, with O rounded up to a multiple of 32.
  View<std::uint32_t, 3> active;

  // Forwards.
  View<const T, 1> bias;  // [O]
  View<T, 2> means;       // [B,O]

  // Backwards. The caller sums over slices.
  View<const T, 2> grad_means;  // [B,O]
  View<T, 4> grad_weight;       // [slices,O,C,W]
  View<T, 2> grad_bias;         // [slices,O]

  PHYSIO_INLINE Index positions() const { return x.size[2] - weight.size[2] + 1; }
};

template <Isa, class T>
void conv_relu_mean(const ConvProblem<T>& problem);

}  // namespace physio_ext
