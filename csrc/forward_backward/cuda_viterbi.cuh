// The most probable path, from the filter on MaxPlus numbers (cuda_posterior.cuh).
//
//   path[t] = the first i with the largest filter[t,i] + log A[i, path[t+1]]
//
// For a run of steps, the block finds that i for every possible next mode, a thread for each, and
// leaves it as a byte in shared memory. One thread then follows the bytes back.
#pragma once

#include "forward_backward/cuda_sequence.cuh"

namespace physio_ext::cuda {

constexpr int kPointerBytes = 4096;

template <class T>
__device__ __forceinline__ int best_before(const Sequence<T, MaxPlus<T>>& s, Index t, int next) {
  int best = 0;
  T best_score = -kInfinity<T>;
  for (int i = 0; i < s.modes; ++i) {
    T score = s.forward[t * s.padded + i].log;
    if (t + 1 < s.length) score += s.transition(i, next).log;
    best = score > best_score ? i : best;
    best_score = max(score, best_score);
  }
  return best;
}

template <class T>
__device__ __forceinline__ void trace_path(const Sequence<T, MaxPlus<T>>& s) {
  auto* pointers = shared_rows<std::uint8_t>();
  int mode = 0;  // the last step's pointers are all alike
  for (Index end = s.length; end > 0;) {
    const int count = min<Index>(end, kPointerBytes / s.modes);
    end -= count;
    for (int n = threadIdx.x; n < count * s.modes; n += blockDim.x) {
      pointers[n] = best_before(s, end + n / s.modes, n % s.modes);
    }
    __syncthreads();
    for (int t = count - 1; threadIdx.x == 0 && t >= 0; --t) {
      s.problem.path(s.index, end + t) = mode = pointers[t * s.modes + mode];
    }
    __syncthreads();
  }
}

}  // namespace physio_ext::cuda
