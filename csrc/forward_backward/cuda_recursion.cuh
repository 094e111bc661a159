// The one recursion, for either direction and any kind of number. It gives each step's prediction
// from the steps before it (f) or after it (b):
//
//   f[0] = initial,  a = f[t] ⊙ e[t],  f[t+1] = a A / sum(a)
//   b[last] = 1,     a = b[t] ⊙ e[t],  b[t-1] = a Aᵀ / sum(a)
//
// Neither direction needs the other, so they run at once, with a thread for each mode of each. This
// is the only serial work, so it does nothing else. The row a passes through shared memory, in two
// alternating buffers, and every thread sums it for itself: a step has one barrier and no shuffle.
// With up to 32 modes a direction is one warp, which waits for no other.
//
// Underflow takes less than N::kFloor from an entry of a A. While every entry is far above that,
// all predictions are right to rounding, however improbable the mode.
#pragma once

#include "forward_backward/cuda_sequence.cuh"

namespace physio_ext::cuda {

// With kHeld > 0 there are at most that many modes, and each thread holds its column in registers.
template <int kHeld, class T, class N>
class Recursion {
  // Enough steps to cover the latency of global memory: 1, or an even number.
  static constexpr int kRound = kHeld > 0 ? 32 / sizeof(N) : 1;

 public:
  __device__ __forceinline__ explicit Recursion(const Sequence<T, N>& sequence)
      : s_(sequence), width_(round_up(s_.modes, kWarp)), mode_(threadIdx.x % width_) {
    const int direction = threadIdx.x / width_;
    reversed_ = direction == 1;
    needed_ = direction < 1 + s_.is_smoothed();
    active_ = needed_ && mode_ < s_.padded;
  }

  // Writes f, and b for the smoother. Returns whether this thread met a doubtful prediction.
  __device__ __forceinline__ bool run() {
    if (is_one_warp() && !needed_) return false;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      column_[i] = active_ && i < s_.padded ? s_.transition(i, mode_, reversed_) : N::zero();
    }
    const Index stride = reversed_ ? -s_.padded : s_.padded;
    const Index start = (reversed_ ? s_.length - 1 : 0) * s_.padded + mode_;
    const N* emission = s_.emission + start;
    N* written = (reversed_ ? s_.backward : s_.forward) + start;
    N prediction = N::zero();
    if (active_) *written = prediction = reversed_ ? N::from(1) : s_.initial(mode_);

    // A round loads the next round's e, and takes the steps whose e the last round loaded.
    N coming[kRound] = {};
    for (Index left = s_.length - 1 + kRound, round = 0; left > 0; left -= kRound, ++round) {
      const int now = round > 0 ? min<Index>(left, kRound) : 0;
      const int next = active_ ? min<Index>(left - kRound, kRound) : 0;
      N e[kRound];
#pragma unroll
      for (int i = 0; i < kRound; ++i, emission += stride) {
        e[i] = coming[i];
        coming[i] = i < next ? *emission : N::zero();
      }
#pragma unroll
      for (int i = 0; i < kRound; ++i) {
        if (i == now) break;
        prediction = predict(exchange(prediction * e[i], (kRound > 1 ? i : round) & 1));
        written += stride;
        if (active_) *written = prediction;
      }
    }
    return doubtful_;
  }

 private:
  __device__ __forceinline__ bool is_one_warp() const { return kHeld > 0 || width_ == kWarp; }

  // Gives this thread's entry of a, and returns the whole row.
  __device__ __forceinline__ const N* exchange(N joint, int buffer) const {
    N* own = shared_rows<N>() + buffer * blockDim.x + threadIdx.x;
    *own = joint;
    if (is_one_warp()) {
      __syncwarp();
    } else {
      __syncthreads();
    }
    return own - mode_;
  }

  __device__ __forceinline__ N predict(const N* row) {
    // Small numbers come several to a load. Two sums of them halve the wait for additions.
    constexpr int kGroup = sizeof(N) <= 8 ? kQuad : 1;
    N sums[2] = {N::zero(), N::zero()}, products[2] = {N::zero(), N::zero()};
    const auto add_group = [&](int first, auto column) {
      const auto a = Pack<N, kGroup>::load(row + first);
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        sums[i % 2] = sums[i % 2] + a.at[i];
        products[i % 2] = multiply_add(a.at[i], column(first + i), products[i % 2]);
      }
    };
    if constexpr (kHeld > 0) {
#pragma unroll
      for (int first = 0; first < kHeld; first += kGroup) {
        add_group(first, [&](int i) { return column_[i]; });
      }
    } else {
#pragma unroll(sizeof(N) <= 16 ? 4 : 1)
      for (int first = 0; first < (active_ ? s_.padded : 0); first += kGroup) {
        add_group(first, [&](int i) { return s_.transition(i, mode_, reversed_); });
      }
    }
    const N product = kGroup > 1 ? products[0] + products[1] : products[0];
    doubtful_ |= needed_ && mode_ < s_.modes && is_doubtful(product);
    return product * (kGroup > 1 ? sums[0] + sums[1] : sums[0]).reciprocal();
  }

  const Sequence<T, N>& s_;
  const int width_, mode_;  // width: the threads of a direction
  bool reversed_, needed_, active_, doubtful_ = false;
  N column_[kHeld > 0 ? kHeld : 1];
};

// Returns whether the predictions are right.
template <class T, class N>
__device__ __forceinline__ bool write_predictions(const Sequence<T, N>& sequence) {
  // Columns are held where registers allow. 20 is the paper's number of modes.
  constexpr int kFew = sizeof(N) <= 8 ? 20 : 0, kMore = sizeof(N) == 4 ? kWarp : 0;
  bool doubtful;
  if (kFew > 0 && sequence.modes <= kFew) {
    doubtful = Recursion<kFew, T, N>(sequence).run();
  } else if (kMore > 0 && sequence.modes <= kMore) {
    doubtful = Recursion<kMore, T, N>(sequence).run();
  } else {
    doubtful = Recursion<0, T, N>(sequence).run();
  }
  return !__syncthreads_or(doubtful);
}

}  // namespace physio_ext::cuda
