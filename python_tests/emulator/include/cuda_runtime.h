// The part of CUDA that the kernels use, on the CPU. ../emulator.cpp runs the threads.
#pragma once

#include <math.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __shared__  // only the one `extern` array of common/cuda.cuh
#define __launch_bounds__(...)

struct dim3 {
  dim3(unsigned x = 1) : x(x) {}
  unsigned x;
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) double2 {
  double x, y;
};

namespace emulator {

// Runs a grid, and returns an error's text, or null.
const char* run(const void* kernel, dim3 grid, dim3 block, std::size_t shared_bytes,
                const std::function<void()>& thread);
void allow_shared_bytes(const void* kernel, std::size_t bytes);

// Each waits for the whole block or warp, all of which must come from the same line of the source.
// The first returns how many threads gave true, and the second what each lane gave.
int meet_block(bool vote, int line);
const std::uint64_t* meet_warp(unsigned mask, std::uint64_t value, int line);

template <class T>
T from_lane(unsigned mask, T value, int lane, int line) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) >= 4);
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  std::memcpy(&value, meet_warp(mask, bits, line) + lane, sizeof(T));
  return value;
}

template <class... Parameters, std::size_t... kIndex>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<kIndex...>) {
  kernel(*static_cast<Parameters*>(arguments[kIndex])...);
}

}  // namespace emulator

#define EMULATOR_LINE int line = __builtin_LINE()

inline void __syncthreads(EMULATOR_LINE) { emulator::meet_block(false, line); }
inline int __syncthreads_or(int vote, EMULATOR_LINE) {
  return emulator::meet_block(vote, line) > 0;
}
inline void __syncwarp(unsigned mask = ~0u, EMULATOR_LINE) { emulator::meet_warp(mask, 0, line); }

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32, EMULATOR_LINE) {
  return emulator::from_lane(mask, value, (threadIdx.x & 31 & -width) | (lane & (width - 1)), line);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance, EMULATOR_LINE) {
  return emulator::from_lane(mask, value, (threadIdx.x ^ distance) & 31, line);
}
inline unsigned __ballot_sync(unsigned mask, int vote, EMULATOR_LINE) {
  const std::uint64_t* votes = emulator::meet_warp(mask, vote != 0, line);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(votes[lane]) << lane;
  return bits;
}
inline int __any_sync(unsigned mask, int vote, EMULATOR_LINE) {
  return __ballot_sync(mask, vote, line) != 0;
}

// Threads give way only at a barrier, so nothing comes between the read and the write.
template <class T>
T atomicAdd(T* address, T value) {
  return std::exchange(*address, *address + value);
}

using cudaError_t = const char*;
using cudaStream_t = void*;
constexpr cudaError_t cudaSuccess = nullptr;
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
struct cudaFuncAttributes {};

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t error) { return error; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, void (*)()) { return cudaSuccess; }

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int bytes) {
  emulator::allow_shared_bytes(reinterpret_cast<const void*>(kernel), bytes);
  return cudaSuccess;
}

template <class... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** arguments,
                             std::size_t shared_bytes, cudaStream_t) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "a kernel's parameters must fit in 4 KiB");
  return emulator::run(reinterpret_cast<const void*>(kernel), grid, block, shared_bytes, [&] {
    emulator::call(kernel, arguments, std::index_sequence_for<Parameters...>{});
  });
}
