// Where a piece's activations come from, and where their gradients go.
//
// They are the first layer, computed from the samples, or what the stage before stored, normalised.
// They lie in shared memory as [time, pitch], and backwards their gradients take their place.
#pragma once

#include "segment_encoder/plan.cuh"
#include "segment_encoder/pooling.h"

namespace physio_ext::cuda {

template <class T>
class Source {
 public:
  __device__ __forceinline__ explicit Source(const Stage<T>& stage)
      : stage_(stage),
        pitch_(pitch_of(stage.channels)),
        activations_(shared<T>() + int(stage.layout.activations)),
        samples_(shared<T>() + int(stage.layout.samples)),
        winners_(reinterpret_cast<bool*>(shared<T>() + int(stage.layout.winners))) {}

  // Loads `count` activations of a segment, from `first` on, which becomes time 0. The whole block
  // waits, before and after.
  __device__ __forceinline__ void fill(Index segment, Index first, int count) {
    segment_ = segment;
    first_ = first;
    __syncthreads();
    stage_.samples ? run_first_layer(count) : read_stored(count);
    __syncthreads();
  }

  __device__ __forceinline__ T& at(int t, int c) const { return activations_[t * pitch_ + c]; }

  __device__ __forceinline__ Windows<T> windows_from(int t) const {
    return {&at(t, 0), stage_.stride * pitch_, stage_.taps, pitch_, stage_.channels};
  }

  // Replaces an activation by as much of its gradient as the ReLU passes.
  __device__ __forceinline__ void pass_back(int t, int c, T gradient) const {
    at(t, c) = !stage_.gain || at(t, c) > 0 ? gradient : 0;
  }

  // Takes what was passed back to `count` times from `begin` on, and adds to `sums`: the gradients
  // of gain [taps,C] and then of shift [C]. The whole block waits here.
  __device__ __forceinline__ void absorb(int begin, int count, double* sums) const {
    __syncthreads();
    share_out(stage_.channels, [&](const Share& share) {
      stage_.samples ? absorb_in_first_layer(share, begin, count, sums)
                     : absorb_in_stored(share, begin, count, sums);
    });
  }

 private:
  __device__ __forceinline__ T origin_of(int c) const {
    return stage_.origin ? stage_.origin(c) : 0;
  }

  __device__ __forceinline__ void run_first_layer(int count) const {
    const int stride = stage_.source_stride, taps = stage_.gain_taps;
    const T* samples = &stage_.samples(segment_, 2 * first_ * stride);
    const T fill = stage_.fill ? stage_.fill(segment_) : NAN, origin = origin_of(0);
    const auto load = [&](int i) { return samples[i * stage_.samples.stride[1]]; };
    for_loaded(threadIdx.x, (2 * count - 1) * stride + taps, kThreads, load,
               [&](int i, T x) { samples_[i] = (x == x ? x : fill) - origin; });
    __syncthreads();
    const T* shifts = stage_.first_layer + taps * padded(stage_.channels);
    // With one channel, the taps are adjacent, so they can stand in for the channels of one tap.
    convolve(2 * count, Windows<T>{samples_, stride, 1, 0, taps}, stage_.first_layer, 1,
             stage_.channels, [&](int t, int c, T a, T b) {
               const bool second = second_wins(a, b);
               at(t / 2, c) = relu((second ? b : a) + shifts[c]);
               if (stage_.backward) winners_[t / 2 * pitch_ + c] = second;
             });
  }

  __device__ __forceinline__ void read_stored(int count) const {
    share_out(stage_.channels, [&](const Share& share) {
      const int c = share.job;
      const T* stored = &stage_.stored(segment_, first_, c, 0);
      const T gain = stage_.gain ? stage_.gain(c, 0) : 1, shift = stage_.gain ? stage_.shift(c) : 0;
      const T origin = origin_of(c);
      const auto load = [&](int t) { return stored[t * stage_.channels]; };
      for_loaded(share.start, count, share.step, load, [&](int t, T x) {
        at(t, c) = stage_.gain ? relu((x - origin) * gain + shift) : x;
      });
    });
  }

  // Only the winner of each pair has a gradient, so only its window is read.
  __device__ __forceinline__ void absorb_in_first_layer(const Share& share, int begin, int count,
                                                        double* sums) const {
    const int channels = stage_.channels, taps = stage_.gain_taps;
#pragma unroll 1
    for (int first_tap = 0; first_tap < taps; first_tap += kMostSums) {
      T of_gain[kMostSums] = {}, of_shift[1] = {};
#pragma unroll 1
      for (int t = begin + share.start; t < begin + count; t += share.step) {
        const T passed = at(t, share.job);
        const int position = 2 * t + winners_[t * pitch_ + share.job];
        const T* window = samples_ + position * stage_.source_stride + first_tap;
#pragma unroll
        for (int j = 0; j < kMostSums; ++j) of_gain[j] += passed * window[j];
        of_shift[0] += passed;
      }
      share.add_up(of_gain, shared<T>(), [&](int c, int j, T total) {
        if (first_tap + j < taps) sums[(first_tap + j) * channels + c] += total;
      });
      if (first_tap > 0) continue;
      share.add_up(of_shift, shared<T>(),
                   [&](int c, int, T total) { sums[taps * channels + c] += total; });
    }
  }

  __device__ __forceinline__ void absorb_in_stored(const Share& share, int begin, int count,
                                                   double* sums) const {
    const int channels = stage_.channels, c = share.job;
    const T gain = stage_.gain ? stage_.gain(c, 0) : 1, origin = origin_of(c);
    const T* stored = &stage_.stored(segment_, first_, c, 0);
    T* grad_stored = &stage_.grad_stored(segment_, first_, c, 0);
    T of_gain_and_shift[2] = {};
    const auto load = [&](int t) { return stored[t * channels]; };
    for_loaded(begin + share.start, begin + count, share.step, load, [&](int t, T x) {
      const T passed = at(t, c);
      grad_stored[t * channels] = passed * gain;
      of_gain_and_shift[0] += passed * (x - origin);
      of_gain_and_shift[1] += passed;
    });
    if (!stage_.gain) return;
    share.add_up(of_gain_and_shift, shared<T>(),
                 [&](int channel, int k, T total) { sums[k * channels + channel] += total; });
  }

  const Stage<T>& stage_;
  const int pitch_;
  T *const activations_, *const samples_;
  bool* const winners_;  // [time, pitch]: whether the second of the first layer's pair was taken
  Index segment_ = 0, first_ = 0;
};

}  // namespace physio_ext::cuda
