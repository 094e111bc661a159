// Pooling by two as torch does it, for host and device.
#pragma once

#include "common/math.h"

namespace physio_ext::PHYSIO_TARGET {

template <class T>
PHYSIO_INLINE T sign(T x) {
  return (x > 0) - (x < 0);
}

// Whether a pair's second value is taken. A tie goes to the first, and NaN always wins.
template <class V>
PHYSIO_INLINE auto second_wins(V first, V second) {
  return (second > first) | (second != second);
}

}  // namespace physio_ext::PHYSIO_TARGET
