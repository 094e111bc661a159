// Copies between separate arrays and one that has an array in each SIMD lane.
#pragma once

#include "common/simd.h"

namespace physio_ext::PHYSIO_TARGET {

// Transposes a square of vectors, by exchanging ever smaller blocks across its diagonal.
template <int kBlock, class V, int... kLane>
PHYSIO_INLINE void transpose(V* square, std::integer_sequence<int, kLane...> lanes) {
  constexpr int kCount = sizeof...(kLane);
  PHYSIO_UNROLL
  for (int i = 0; i < kCount; ++i) {
    if (i & kBlock) continue;
    const V upper = square[i], lower = square[i + kBlock];
    square[i] = shuffle<(kLane & kBlock ? kCount + kLane - kBlock : kLane)...>(upper, lower);
    square[i + kBlock] =
        shuffle<(kLane & kBlock ? kCount + kLane : kLane + kBlock)...>(upper, lower);
  }
  if constexpr (kBlock > 1) transpose<kBlock / 2>(square, lanes);
}

template <class T>
PHYSIO_INLINE void transpose(Vec<T>* square) {
  transpose<kLanes<T> / 2>(square, std::make_integer_sequence<int, kLanes<T>>{});
}

// to[i × kArrays + lane] = from[lane][i × stride], for i < count; `filler` from sizes[lane] on.
// kArrays is 1 or the vector width.
template <int kArrays, class T>
PHYSIO_INLINE void interleave(const T* const* from, const Index* sizes, Index stride, Index count,
                              T filler, T* to) {
  const Index shared = *std::min_element(sizes, sizes + kArrays);
  if (stride == 1 && shared >= kLanes<T>) {
    for (Index next = 0; next < shared; next += kLanes<T>) {
      const Index first = std::min(next, shared - kLanes<T>);  // the last square overlaps
      Vec<T> square[kArrays];
      PHYSIO_UNROLL
      for (int i = 0; i < kArrays; ++i) square[i] = load(from[i] + first);
      if constexpr (kArrays > 1) transpose<T>(square);
      PHYSIO_UNROLL
      for (int i = 0; i < kArrays; ++i) store(to + (first + i) * kArrays, square[i]);
    }
  } else if constexpr (kArrays > 1) {
    // Stored as whole vectors: reading a vector that was stored lane by lane stalls.
    for (Index i = 0; i < shared; ++i) {
      store(to + i * kArrays,
            from_lanes<T>([&](int lane) PHYSIO_LAMBDA { return from[lane][i * stride]; }));
    }
  } else {
    for (Index i = 0; i < shared; ++i) to[i] = from[0][i * stride];
  }
  for (int lane = 0; shared < count && lane < kArrays; ++lane) {
    Index i = shared;
    for (; i < sizes[lane]; ++i) to[i * kArrays + lane] = from[lane][i * stride];
    for (; i < count; ++i) to[i * kArrays + lane] = filler;
  }
}

// to[lane][i] = from[i × vector width + lane], for i < sizes[lane].
template <class T>
void deinterleave(const T* from, const Index* sizes, T* const* to) {
  constexpr int kArrays = kLanes<T>;
  Index done = 0;
  for (const Index shared = *std::min_element(sizes, sizes + kArrays); done + kArrays <= shared;
       done += kArrays) {
    Vec<T> square[kArrays];
    PHYSIO_UNROLL
    for (int i = 0; i < kArrays; ++i) square[i] = load(from + (done + i) * kArrays);
    transpose<T>(square);
    PHYSIO_UNROLL
    for (int i = 0; i < kArrays; ++i) store(to[i] + done, square[i]);
  }
  for (int lane = 0; lane < kArrays; ++lane) {
    for (Index i = done; i < sizes[lane]; ++i) to[lane][i] = from[i * kArrays + lane];
  }
}

}  // namespace physio_ext::PHYSIO_TARGET
