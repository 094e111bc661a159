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
  // How many steps ahead e is loaded, to cover the latency of global memory.
  static constexpr int kAhead = kHeld > 0 ? 32 / sizeof(N) : 1;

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
    N* const predictions = reversed_ ? s_.backward : s_.forward;
    const auto emission = [&](Index step) {
      return active_ && step < s_.length ? s_.emission[start + step * stride] : N::zero();
    };

    N prediction = N::zero(), coming[kAhead];
    if (active_) prediction = reversed_ ? N::from(1) : s_.initial(mode_);
#pragma unroll
    for (int i = 0; i < kAhead; ++i) coming[i] = emission(i);
    for (Index first = 0;; first += kAhead) {
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const Index step = first + i;
        if (active_) predictions[start + step * stride] = prediction;
        if (step + 1 == s_.length) return doubtful_;
        const N joint = prediction * coming[i];
        coming[i] = emission(step + kAhead);
        prediction = predict(exchange(joint, step & 1));
      }
    }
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
