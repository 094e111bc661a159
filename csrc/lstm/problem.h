// A stack of bidirectional LSTM layers from a zero state, forwards only: what is asked.
#pragma once

#include "common/isa.h"
#include "common/view.h"

namespace physio_ext {

template <class T>
struct LstmProblem {
  int threads, layers;
  View<const T, 3> x;  // [B,M,C]
  // Contiguous, in torch's order: for each layer and direction, input weights [4H,C or 2H], hidden
  // weights [4H,H] and two biases [4H]. The gates are input, forget, candidate and output.
  View<const T, 1> parameters;
  View<T, 3> output;  // [B,M,2H], contiguous
};

template <Isa, class T>
void lstm(const LstmProblem<T>& problem);

}  // namespace physio_ext
