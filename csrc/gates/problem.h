// Squeeze-and-excitation and CBAM, and their gradients: what is asked.
//
//   channel gate  a = sigmoid(sum over pools of excite(relu(squeeze(pool over L of x))))
//   position gate s = sigmoid(spatial(the two pools over C of a x))
//   output = a x s
//
// CBAM's pools are the mean and the maximum. SE has the mean alone, and s = 1. Values that tie for
// a maximum share its gradient. All [B,C,L] arrays have the same one of their last two axes
// adjacent in memory, and the parameters are contiguous.
#pragma once

#include "common/isa.h"
#include "common/queue.h"

namespace physio_ext {

struct Half {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

template <class T>
struct GateParameters {
  View<T, 2> squeeze_weight;  // [R,C]
  View<T, 1> squeeze_bias;    // [R]
  View<T, 2> excite_weight;   // [C,R]
  View<T, 1> excite_bias;     // [C]
  View<T, 3> spatial_weight;  // [1,2,W], with W odd; CBAM only
  View<T, 1> spatial_bias;    // [1]
};

// What the forward pass leaves for the backward pass, about one sample.
template <class T>
struct GateState {
  T* channel_pools;   // [pools,C]
  T* hidden;          // [pools,R], after the ReLU
  T* channel_gate;    // [C]
  T* position_pools;  // [2,L]; CBAM only
  T* position_gate;   // [L]; CBAM only
};

// On a GPU, the [B,C,L] arrays may be stored in a type S that is narrower than T.
template <class T, class S = T>
struct GatesProblem {
  int threads;
  View<const S, 3> x;  // [B,C,L]
  GateParameters<const T> parameters;
  View<T, 2> state;   // [B, a GateState], contiguous
  View<S, 3> output;  // forwards

  // Backwards.
  View<const S, 3> grad;
  View<S, 3> grad_x;
  GateParameters<T> gradients;

  PHYSIO_INLINE Index channels() const { return x.size[1]; }
  PHYSIO_INLINE Index length() const { return x.size[2]; }
  PHYSIO_INLINE Index units() const { return parameters.squeeze_weight.size[0]; }
  PHYSIO_INLINE Index taps() const { return parameters.spatial_weight.size[2]; }
  PHYSIO_INLINE bool is_cbam() const { return bool(parameters.spatial_weight); }
  PHYSIO_INLINE bool is_backward() const { return bool(gradients.excite_bias); }
  PHYSIO_INLINE bool is_channels_last() const {
    return (is_backward() ? grad_x : output).stride[2] != 1;
  }
  PHYSIO_INLINE int pools() const { return is_cbam() ? 2 : 1; }

  PHYSIO_INLINE GateState<T> state_of(Index b) const {
    T* channel_pools = &state(b, 0);
    T* hidden = channel_pools + pools() * channels();
    T* channel_gate = hidden + pools() * units();
    if (!is_cbam()) return {channel_pools, hidden, channel_gate, nullptr, nullptr};
    T* position_pools = channel_gate + channels();
    return {channel_pools, hidden, channel_gate, position_pools, position_pools + 2 * length()};
  }
};

template <Isa, class T>
void gates(const GatesProblem<T>& problem);

namespace cuda {
template <class T, class S>
void gates(const Queue& queue, const GatesProblem<T, S>& problem);
}

}  // namespace physio_ext
