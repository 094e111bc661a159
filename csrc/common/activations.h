// Activation functions, for host and device. All keep NaN.
#pragma once

#include "common/math.h"

namespace physio_ext::PHYSIO_TARGET {

// Replaces each x <= 0 by 2^x. Below the smallest normal number that is 0.
template <class V, int kCount>
PHYSIO_INLINE void exp2_nonpositive(V (&x)[kCount]) {
  // Adding this rounds to an integer, and leaves the result's exponent field in the low bits.
  constexpr Scalar<V> kShift = kIntegerShift<V> + kExponentBias<V>;
  V floor = splat<V>(-kExponentBias<V>), shifted[kCount];
#if defined(__AVX__) && !defined(__CUDACC__)
  asm("" : "+v"(floor));  // with a constant, GCC 12 compares and blends, where one max would do
#endif
  for (V& value : x) value = max(floor, value);
  for (int i = 0; i < kCount; ++i) shifted[i] = x[i] + kShift;
  for (int i = 0; i < kCount; ++i) x[i] -= shifted[i] - kShift;
  exp2_of_fractions(x);
  for (int i = 0; i < kCount; ++i)
    x[i] *= bit_cast<V>(bit_cast<Bits<V>>(shifted[i]) << kFractionBits<V>);
}

template <class V>
PHYSIO_INLINE V exp2_nonpositive(V x) {
  V one[] = {x};
  exp2_nonpositive(one);
  return one[0];
}

template <class V>
PHYSIO_INLINE V sigmoid(V x) {
  const V small = exp2_nonpositive(min(x, -x) * Scalar<V>(1 / kLn2));
  return (x > 0 ? splat<V>(1) : small) / (1 + small);
}

template <class V>
PHYSIO_INLINE V tanh(V x) {
  return 2 * sigmoid(2 * x) - 1;
}

// The gradient that a ReLU with this output lets through.
template <class V>
PHYSIO_INLINE V through_relu(V gradient, V activated) {
  return activated <= 0 ? V{} : gradient;
}

}  // namespace physio_ext::PHYSIO_TARGET
