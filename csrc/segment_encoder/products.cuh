// What a block does together with arrays in shared memory: sums, convolutions and correlations.
//
// Arrays are [time, pitch]. The pitch is odd, so that threads at different times meet different
// banks, and leaves room for whole groups of channels. Products are summed in T, in registers.
#pragma once

#include "common/cuda.cuh"

namespace physio_ext::cuda {

constexpr int kThreads = 128;
constexpr int kGroup = 8, kRows = 4;  // a thread's products: kRows × kGroup of them at a time
constexpr int kMostSums = 10;         // that a thread gives to one `add_up`

PHYSIO_INLINE int padded(int channels) { return round_up(channels, kGroup); }
PHYSIO_INLINE int pitch_of(int channels) { return padded(channels) + 1; }

// A thread's share of some jobs, each of which runs over time. Where there are fewer jobs than
// threads, several threads have the same job, and each takes the times start, start + step, ...
class Share {
 public:
  __device__ __forceinline__ Share(int first, int jobs) : first_(first), jobs_(jobs) {
    const int slice = threadIdx.x / jobs;
    job = first + threadIdx.x % jobs;
    step = kThreads / jobs;
    start = slice < step ? slice : kNever;
  }

  // Calls put(job, k, total) once for each job and k, with its threads' sums added in order.
  // `room` is shared memory for kCount values a thread. The whole block waits here.
  template <class T, int kCount, class Put>
  __device__ __forceinline__ void add_up(const T (&sums)[kCount], void* room, Put put) const {
    T* slices = static_cast<T*>(room);
    if (start != kNever) {
#pragma unroll
      for (int k = 0; k < kCount; ++k)
        slices[(start * kCount + k) * jobs_ + job - first_] = sums[k];
    }
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < kCount * jobs_; i += kThreads) {
      T total = 0;
#pragma unroll 4
      for (int slice = 0; slice < step; ++slice) total += slices[slice * kCount * jobs_ + i];
      put(first_ + i % jobs_, i / jobs_, total);
    }
    __syncthreads();
  }

  int job, start, step;

 private:
  static constexpr int kNever = 1 << 20;
  int first_, jobs_;
};

// Every thread calls visit(share) equally often, so it may wait for the block.
template <class Visit>
__device__ __forceinline__ void share_out(int jobs, Visit visit) {
#pragma unroll 1
  for (int first = 0; first < jobs; first += kThreads)
    visit(Share(first, min<int>(jobs - first, kThreads)));
}

// Calls use(i, load(i)) for i = start, start + step, ... below `end`. The loads go out several at
// a time, which the compiler would not dare across stores, so that their latencies overlap.
template <class Load, class Use>
__device__ __forceinline__ void for_loaded(int start, int end, int step, Load load, Use use) {
  constexpr int kInFlight = 8;
#pragma unroll 1
  for (int first = start; first < end; first += kInFlight * step) {
    decltype(load(0)) loaded[kInFlight];
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) loaded[k] = load(min<int>(first + k * step, end - 1));
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      if (first + k * step < end) use(first + k * step, loaded[k]);
    }
  }
}

// What a convolution reads: at time t, tap j and channel c, data[t × step + j × pitch + c].
template <class T>
struct Windows {
  const T* data;
  int step, taps, pitch, channels;
};

template <class T>
struct alignas(16) Group {
  T at[kGroup];
};

// z[t,o] = the sum of windows[t,j,c] × weights[j × tap_stride, c, o], for t below `count`.
//
// The weights are in device memory, with their outputs padded, and a warp reads them together. A
// thread has two pairs of times and a group of outputs. It calls put(t, o, z[t,o], z[t+1,o]) for
// even t, padding included; past the end, the second repeats the first.
template <class T, class Put>
__device__ __forceinline__ void convolve(int count, const Windows<T>& windows, const T* weights,
                                         int tap_stride, int outputs, Put put) {
  const int groups = divide_up(outputs, kGroup), threads = divide_up(count, kRows);
#pragma unroll 1
  for (int job = threadIdx.x; job < threads * groups; job += kThreads) {
    const int group = job / threads, first = 2 * (job % threads);
    const auto time = [&](int row) { return first + row / 2 * 2 * threads + row % 2; };
    int starts[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row)
      starts[row] = min<int>(time(row), count - 1) * windows.step;

    T z[kRows][kGroup] = {};
#pragma unroll 1
    for (int j = 0; j < windows.taps; ++j) {
      const T* tap = windows.data + j * windows.pitch;
      const auto* next = reinterpret_cast<const Group<T>*>(weights) +
                         (j * tap_stride * windows.channels * groups + group);
#pragma unroll(sizeof(T) == 4 ? 2 : 1)
      for (int c = 0; c < windows.channels; ++c, next += groups) {
        const Group<T> weight = *next;
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const T x = tap[starts[row] + c];
#pragma unroll
          for (int o = 0; o < kGroup; ++o) z[row][o] += x * weight.at[o];
        }
      }
    }
#pragma unroll
    for (int row = 0; row < kRows; row += 2) {
      if (time(row) >= count) continue;
#pragma unroll
      for (int o = 0; o < kGroup; ++o) put(time(row), group * kGroup + o, z[row][o], z[row + 1][o]);
    }
  }
}

// sums[o,j,c] += the sum of windows[t,j,c] × rows[t,o], over t below `count`. A job is kRows
// places of a window and a group of outputs. The whole block waits here.
template <class T>
__device__ __forceinline__ void correlate(int count, const Windows<T>& windows, const T* rows,
                                          int outputs, void* room, double* sums) {
  const int places = windows.taps * windows.channels, apart = divide_up(places, kRows);
  const int pitch = pitch_of(outputs);
  share_out(apart * divide_up(outputs, kGroup), [&](const Share& share) {
    int offsets[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int place = min<int>(share.job % apart + row * apart, places - 1);
      offsets[row] = place / windows.channels * windows.pitch + place % windows.channels;
    }
    const T* group = rows + share.job / apart * kGroup;
    T products[kRows][kGroup] = {};
#pragma unroll 1
    for (int t = share.start; t < count; t += share.step) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const T x = windows.data[t * windows.step + offsets[row]];
#pragma unroll
        for (int o = 0; o < kGroup; ++o) products[row][o] += x * group[t * pitch + o];
      }
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      share.add_up(products[row], room, [&](int job, int k, T total) {
        const int place = job % apart + row * apart, o = job / apart * kGroup + k;
        if (place < places && o < outputs) sums[o * places + place] += total;
      });
    }
  });
}

}  // namespace physio_ext::cuda
