// Loops over rows of any length, a vector at a time.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "common/simd.h"
#include "common/threads.h"

namespace physio_ext::PHYSIO_TARGET {

// Access to a whole vector of a row.
template <class T>
struct AllLanes {
  PHYSIO_INLINE Vec<T> load(const T* from) const { return PHYSIO_TARGET::load(from); }
  PHYSIO_INLINE void store(T* to, Vec<T> values) const { PHYSIO_TARGET::store(to, values); }
  PHYSIO_INLINE Vec<T> or_else(Vec<T> values, T) const { return values; }
};

// Access to what is left at a row's end. Other lanes read as 0, and their memory is not touched.
template <class T>
struct FirstLanes {
  int count;

  PHYSIO_INLINE auto mask() const {
    return from_lanes<T>([](int lane) { return lane; }) < T(count);
  }
  PHYSIO_INLINE Vec<T> or_else(Vec<T> values, T filler) const {
    return mask() ? values : splat<Vec<T>>(filler);
  }

  PHYSIO_INLINE Vec<T> load(const T* from) const {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) return _mm512_maskz_loadu_ps((1u << count) - 1, from);
    if constexpr (sizeof(T) == 8) return _mm512_maskz_loadu_pd((1u << count) - 1, from);
#elif defined(__AVX2__)
    if constexpr (sizeof(T) == 4) return _mm256_maskload_ps(from, __m256i(mask()));
    if constexpr (sizeof(T) == 8) return _mm256_maskload_pd(from, __m256i(mask()));
#else
    return from_lanes<T>([&](int lane) PHYSIO_LAMBDA { return lane < count ? from[lane] : 0; });
#endif
  }

  PHYSIO_INLINE void store(T* to, Vec<T> values) const {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(to, (1u << count) - 1, values);
    if constexpr (sizeof(T) == 8) _mm512_mask_storeu_pd(to, (1u << count) - 1, values);
#elif defined(__AVX2__)
    if constexpr (sizeof(T) == 4) _mm256_maskstore_ps(to, __m256i(mask()), values);
    if constexpr (sizeof(T) == 8) _mm256_maskstore_pd(to, __m256i(mask()), values);
#else
    PHYSIO_UNROLL
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      if (lane < count) to[lane] = values[lane];
    }
#endif
  }
};

// Calls body(i, lanes) for i = 0, kLanes, ... below count. `lanes` is one of the two above.
template <class T, class Body>
PHYSIO_INLINE void for_lanes(Index count, Body body) {
  Index i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) body(i, AllLanes<T>{});
  if (i < count) body(i, FirstLanes<T>{int(count - i)});
}

// A stride for rows of this size in scratch memory. An odd number of cache lines spreads a column
// over all of the cache's sets.
template <class T>
constexpr Index scratch_stride(Index size) {
  constexpr Index kLine = 64 / sizeof(T);
  return size <= kLine ? size : (divide_up(size, kLine) | 1) * kLine;
}

// [0, total) cut into about equal groups of at most `most`, rounded up to a multiple of `unit`.
struct Groups {
  Groups(Index total, Index most, Index unit) : total(total) {
    if (total == 0) return;
    size = round_up(divide_up(total, divide_up(total, std::max(most, unit))), unit);
    count = divide_up(total, size);
  }

  Index first(Index group) const { return group * size; }
  Index end(Index group) const { return std::min(first(group) + size, total); }
  Index size_of(Index group) const { return end(group) - first(group); }

  Index total, size = 0, count = 0;
};

// The positions (b, t) of a [B,C,L] array, in order, cut into shards that depend on its shape
// alone.
class Positions {
 public:
  template <class T>
  explicit Positions(const View<T, 3>& x)
      : count(x.size[0] * x.size[2]),
        shards(std::min({divide_up<Index>(count * x.size[1], 16384), count, kMostShards})),
        length_(x.size[2]) {}

  Index first(Index shard) const { return count * shard / shards; }

  // Calls body(b, t) for positions first to last - 1.
  template <class Body>
  PHYSIO_INLINE void for_each(Index first, Index last, Body body) const {
    Index b = first / length_, t = first % length_;
    for (Index i = first; i < last; ++i) {
      body(b, t);
      if (++t == length_) t = 0, ++b;
    }
  }

  template <class Body>
  void in_parallel(int threads, Body body) const {
    parallel_for(shards, threads, [&] {
      return [&](Index shard) { for_each(first(shard), first(shard + 1), body); };
    });
  }

  const Index count, shards;

 private:
  const Index length_;
};

}  // namespace physio_ext::PHYSIO_TARGET
