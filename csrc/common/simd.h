// SIMD vectors of the instruction set being compiled, on the GCC and Clang vector extensions.
#pragma once

#include <algorithm>
#include <utility>

#include "common/isa.h"
#include "common/math.h"

// Unrolls the next loop, of at most 16 turns, so that arrays indexed by it live in registers.
#define PHYSIO_UNROLL _Pragma("GCC unroll 16")

namespace physio_ext::PHYSIO_TARGET {

constexpr Isa kIsa = Isa::PHYSIO_TARGET;

template <class T>
constexpr int kLanes = vector_bytes(kIsa) / sizeof(T);

template <class T, int kCount>
struct VectorOf {
  typedef T Aligned __attribute__((vector_size(kCount * sizeof(T))));
  typedef T Unaligned __attribute__((vector_size(kCount * sizeof(T)), aligned(sizeof(T))));
};

template <class T>
using Vec = typename VectorOf<T, kLanes<T>>::Aligned;

// A vector of T from as many consecutive values, converted if they are of another type.
template <class T, class Stored>
PHYSIO_INLINE Vec<T> load_as(const Stored* from) {
  using Memory = typename VectorOf<Stored, kLanes<T>>::Unaligned;
  return __builtin_convertvector(*reinterpret_cast<const Memory*>(from), Vec<T>);
}

template <class T>
PHYSIO_INLINE Vec<T> load(const T* from) {
  return load_as<T>(from);
}

template <class Stored, class V>
PHYSIO_INLINE void store(Stored* to, V vector) {
  using Memory = typename VectorOf<Stored, kLanes<Scalar<V>>>::Unaligned;
  *reinterpret_cast<Memory*>(to) = __builtin_convertvector(vector, Memory);
}

// The vector value(0), value(1), ...
template <class T, class Value, int... kLane>
PHYSIO_INLINE Vec<T> from_lanes(Value value, std::integer_sequence<int, kLane...>) {
  return Vec<T>{T(value(kLane))...};
}
template <class T, class Value>
PHYSIO_INLINE Vec<T> from_lanes(Value value) {
  return from_lanes<T>(value, std::make_integer_sequence<int, kLanes<T>>{});
}

// The given lanes of a and b, counted on from a into b.
template <int... kLane, class V>
PHYSIO_INLINE V shuffle(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kLane...);
#else
  return __builtin_shuffle(a, b, Bits<V>{kLane...});
#endif
}

// Exchanges each lane with the one kDistance away: one round of a sum or maximum over lanes.
template <int kDistance, class V, int... kLane>
PHYSIO_INLINE V swap_lanes(V x, std::integer_sequence<int, kLane...>) {
  return shuffle<(kLane ^ kDistance)...>(x, x);
}
template <int kDistance, class V>
PHYSIO_INLINE V swap_lanes(V x) {
  return swap_lanes<kDistance>(x, std::make_integer_sequence<int, kLanes<Scalar<V>>>{});
}

// Combines all lanes into every lane.
template <class V, class Combine, int kDistance = kLanes<Scalar<V>> / 2>
PHYSIO_INLINE V combine_lanes(V x, Combine combine) {
  x = combine(x, swap_lanes<kDistance>(x));
  if constexpr (kDistance > 1) x = combine_lanes<V, Combine, kDistance / 2>(x, combine);
  return x;
}

template <class V>
PHYSIO_INLINE Scalar<V> sum_of_lanes(V x) {
  return combine_lanes(x, [](V a, V b) { return a + b; })[0];
}

template <class V>
PHYSIO_INLINE Scalar<V> largest_lane(V x) {
  return combine_lanes(x, [](V a, V b) { return max(a, b); })[0];
}

template <class Mask>
PHYSIO_INLINE bool any_lane(Mask mask) {
  return combine_lanes(mask, [](Mask a, Mask b) { return a | b; })[0] != 0;
}

// Calls body(first, size) with a size from 1 to sizeof...(kLess) as a compile-time constant.
template <class Body, int... kLess>
PHYSIO_INLINE void with_size(int first, int size, Body& body,
                             std::integer_sequence<int, kLess...>) {
  (void)((size == kLess + 1 && (body(first, std::integral_constant<int, kLess + 1>{}), true)) ||
         ...);
}

// Cuts [0, count) into register blocks of about equal size, at most kMost, and calls
// body(first, size) for each, the size as a compile-time constant.
template <int kMost, class Body>
PHYSIO_INLINE void for_register_blocks(int count, Body body) {
  for (int first = 0; first < count;) {
    const int left = count - first;
    const int size = left <= kMost ? left : std::min(kMost, (left + 1) / 2);
    with_size(first, size, body, std::make_integer_sequence<int, kMost>{});
    first += size;
  }
}

}  // namespace physio_ext::PHYSIO_TARGET
