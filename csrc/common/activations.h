// Activation functions, for host and device. All keep NaN.
#pragma once

#include "common/math.h"

namespace physio_ext::PHYSIO_TARGET {

// 2^x for x <= 0. Below the smallest normal number it is 0.
template <class V>
PHYSIO_INLINE V exp2_nonpositive(V x) {
  x = max(splat<V>(-kExponentBias<V>), x);
  // Adding this rounds to an integer, and leaves the result's exponent field in the low bits.
  constexpr Scalar<V> kShift = kIntegerShift<V> + kExponentBias<V>;
  const V shifted = x + kShift;
  return exp2_of_fraction(x - (shifted - kShift)) *
         bit_cast<V>(bit_cast<Bits<V>>(shifted) << kFractionBits<V>);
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
