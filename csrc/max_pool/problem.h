// output[b,c,n] = the largest of `width` values of x[b,c] from n stride - padding on, and its
// gradient: what is asked.
//
// Every array is [B,C,L] with its channels adjacent in memory, and every window meets x.
#pragma once

#include "common/isa.h"
#include "common/view.h"

namespace physio_ext {

template <class T>
struct MaxPoolProblem {
  int threads;
  Index width, stride, padding;
  View<const T, 3> x;
  View<T, 3> output;  // forwards

  // Backwards.
  View<const T, 3> grad;
  View<T, 3> grad_x;
};

template <Isa, class T>
void max_pool(const MaxPoolProblem<T>& problem);

}  // namespace physio_ext
