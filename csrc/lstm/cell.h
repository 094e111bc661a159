// One step of an LSTM's units, for host and device.
#pragma once

#include "common/math.h"

namespace physio_ext::PHYSIO_TARGET {

// Keeps NaN.
template <class V>
PHYSIO_INLINE V sigmoid(V x) {
  const V small = exp_nonpositive(min(x, -x));
  return (x > 0 ? splat<V>(1) : x <= 0 ? small : x) / (1 + small);
}

template <class V>
PHYSIO_INLINE V tanh(V x) {
  return 2 * sigmoid(2 * x) - 1;
}

// Updates the cell from the four gates' inputs, and returns the output.
template <class V>
PHYSIO_INLINE V lstm_step(const V* gates, V& cell) {
  cell = sigmoid(gates[1]) * cell + sigmoid(gates[0]) * tanh(gates[2]);
  return sigmoid(gates[3]) * tanh(cell);
}

}  // namespace physio_ext::PHYSIO_TARGET
