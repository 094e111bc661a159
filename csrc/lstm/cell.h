// One step of an LSTM's units, for host and device.
#pragma once

#include "common/activations.h"

namespace physio_ext::PHYSIO_TARGET {

// Updates the cell from the four gates' inputs, and returns the output.
template <class V>
PHYSIO_INLINE V lstm_step(const V* gates, V& cell) {
  cell = sigmoid(gates[1]) * cell + sigmoid(gates[0]) * tanh(gates[2]);
  return sigmoid(gates[3]) * tanh(cell);
}

}  // namespace physio_ext::PHYSIO_TARGET
