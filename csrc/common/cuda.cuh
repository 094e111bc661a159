// Launches, shared memory, and sums over a warp or a block.
//
// python_tests/emulator runs these same sources on the CPU, so kernels keep to what it offers:
// one-dimensional grids of whole warps, dynamic shared memory, and barriers, shuffles and votes
// that every thread of the block or warp reaches. Host code never reads device memory.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "common/math.h"
#include "common/queue.h"

namespace physio_ext::cuda {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffff;
// The most that a block can have on every GPU from sm_80 on.
constexpr Index kMostSharedBytes = 99 << 10;

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw std::runtime_error(std::string("physio_ext's CUDA kernel failed: ") +
                           cudaGetErrorString(status));
}

struct Geometry {
  Index blocks;
  int threads;
  Index shared_bytes = 0;
};

template <class T>
struct Identity {
  using Type = T;
};

// Puts a kernel on the queue, without waiting for it. An empty grid does nothing.
template <class... Parameters>
void launch(const Queue& queue, void (*kernel)(Parameters...), Geometry geometry,
            typename Identity<Parameters>::Type... arguments) {
  if (geometry.blocks == 0) return;
  if (geometry.blocks > INT32_MAX || geometry.shared_bytes > kMostSharedBytes) {
    throw std::invalid_argument("the arguments are too large for physio_ext's CUDA kernel");
  }
  check(cudaSetDevice(queue.device));
  if (geometry.shared_bytes > 48 << 10) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               kMostSharedBytes));
  }
  void* pointers[] = {&arguments...};
  check(cudaLaunchKernel(kernel, dim3(geometry.blocks), dim3(geometry.threads), pointers,
                         geometry.shared_bytes, static_cast<cudaStream_t>(queue.stream)));
}

extern __shared__ double2 shared_memory[];

// The block's shared memory, aligned to 16 bytes.
template <class T>
__device__ __forceinline__ T* shared() {
  return reinterpret_cast<T*>(shared_memory);
}

__device__ __forceinline__ int lane_index() { return threadIdx.x % kWarp; }
__device__ __forceinline__ int warp_index() { return threadIdx.x / kWarp; }
__device__ __forceinline__ int warp_count() { return blockDim.x / kWarp; }
// This thread's place in the grid.
__device__ __forceinline__ Index thread_index() {
  return Index(blockIdx.x) * blockDim.x + threadIdx.x;
}

// Adjacent values, which are loaded 16 bytes at a time.
template <class N, int kCount>
struct alignas(16) Pack {
  N at[kCount];

  __device__ __forceinline__ static Pack load(const N* from) {
    return *reinterpret_cast<const Pack*>(from);
  }
};

struct Sum {
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Maximum {
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

// Combines the values of each `width` adjacent lanes, a power of two, and gives all of them the
// result.
template <class T, class Combine = Sum>
__device__ __forceinline__ T across_warp(T value, Combine combine = {}, int width = kWarp) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    if (distance < width) value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

// The same for a block, in a fixed order. `room` is shared memory for a value from each warp.
template <class T, class Combine = Sum>
__device__ __forceinline__ T across_block(T value, T* room, Combine combine = {}) {
  value = across_warp(value, combine);
  if (lane_index() == 0) room[warp_index()] = value;
  __syncthreads();
  value = room[0];
  for (int warp = 1; warp < warp_count(); ++warp) value = combine(value, room[warp]);
  __syncthreads();
  return value;
}

// total[i] = the sum, in order, of parts[p, i].
template <class Part, class Total>
__global__ void __launch_bounds__(256)
    add_parts_kernel(const Part* parts, Index count, Index size, Total* total) {
  double* room = shared<double>();
  const Index i = Index(blockIdx.x) * kWarp + lane_index();
  double sum = 0;
  for (Index p = warp_index(); i < size && p < count; p += warp_count()) sum += parts[p * size + i];
  room[threadIdx.x] = sum;
  __syncthreads();
  if (warp_index() > 0 || i >= size) return;
  for (int warp = 1; warp < warp_count(); ++warp) sum += room[warp * kWarp + lane_index()];
  total[i] = sum;
}

// Sums over a batch go through this, not through atomics, so that they are the same on every run.
template <class Part, class Total>
void add_parts(const Queue& queue, const Part* parts, Index count, Index size, Total* total) {
  launch(queue, add_parts_kernel<Part, Total>,
         {divide_up<Index>(size, kWarp), 256, 256 * sizeof(double)}, parts, count, size, total);
}

}  // namespace physio_ext::cuda
