// A strided array that Python owns: all that a kernel knows of a tensor.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define PHYSIO_INLINE __host__ __device__ __forceinline__
#define PHYSIO_LAMBDA
#else
#define PHYSIO_INLINE inline __attribute__((always_inline))
// A lambda in an inner loop must be inlined, or the vectors that it touches go through memory.
#define PHYSIO_LAMBDA __attribute__((always_inline))
#endif

namespace physio_ext {

using Index = std::int64_t;

// An optional argument that was not given has no data and tests false.
template <class T, int kRank>
struct View {
  T* data = nullptr;
  Index size[kRank] = {};
  Index stride[kRank] = {};  // in elements

  PHYSIO_INLINE explicit operator bool() const { return data != nullptr; }

  template <class... Indices>
  PHYSIO_INLINE T& operator()(Indices... indices) const {
    static_assert(sizeof...(indices) == kRank);
    Index offset = 0;
    int axis = 0;
    ((offset += indices * stride[axis++]), ...);
    return data[offset];
  }
};

template <class I>
PHYSIO_INLINE constexpr I divide_up(I count, I unit) {
  return (count + unit - 1) / unit;
}

template <class I>
PHYSIO_INLINE constexpr I round_up(I count, I unit) {
  return divide_up(count, unit) * unit;
}

}  // namespace physio_ext
