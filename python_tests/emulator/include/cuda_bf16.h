// Conversion to bfloat16, rounding to the nearest even.
#pragma once

#include <cstring>

struct __nv_bfloat16 {
  unsigned short bits;
};

inline __nv_bfloat16 __float2bfloat16(float x) {
  unsigned bits;
  std::memcpy(&bits, &x, sizeof(x));
  return {static_cast<unsigned short>(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

inline unsigned short __bfloat16_as_ushort(__nv_bfloat16 x) { return x.bits; }
