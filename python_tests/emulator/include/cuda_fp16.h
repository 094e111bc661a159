// Conversions to and from float16.
#pragma once

#include <cstring>

using __half = _Float16;

inline float __half2float(__half x) { return x; }
inline __half __float2half(float x) { return x; }

inline __half __ushort_as_half(unsigned short bits) {
  __half x;
  std::memcpy(&x, &bits, sizeof(x));
  return x;
}

inline unsigned short __half_as_ushort(__half x) {
  unsigned short bits;
  std::memcpy(&bits, &x, sizeof(x));
  return bits;
}
