// One sequence as its block sees it: its inputs as numbers of kind N (numbers.h), and its rows.
//
//   e[t] = exp(log_emission[t] - peak[t]),  peak[t] = max over modes of log_emission[t]
//
// Rows are [T, padded] in global memory. Where steps are independent, four adjacent lanes (a quad)
// share a step and take every fourth mode. Peaks are summed in double.
//
// The backward pass is the smoother on Dual numbers, with e and A tilted; smoother.h says why.
#pragma once

#include "forward_backward/cuda_solver.cuh"
#include "forward_backward/numbers.h"

namespace physio_ext::cuda {

constexpr int kMostThreads = 512;

// Shared memory starts with room for `across_block`, and each phase uses the rest as it likes.
constexpr int kRoomBytes = kMostThreads / kWarp * sizeof(double);
template <class U>
__device__ __forceinline__ U* shared_rows() {
  return reinterpret_cast<U*>(shared<char>() + kRoomBytes);
}

template <class N>
using Part = decltype(N::zero().part(0));

template <class N>
constexpr bool kUnderflows = N::kFloor > 0;

// Whether a sum over 256 modes is so small that underflow may have cost it more than rounding.
template <class N>
__device__ __forceinline__ bool is_doubtful([[maybe_unused]] N sum) {
  if constexpr (kUnderflows<N>) {
    return !(sum.linear() >= N::kFloor / kEpsilon<Part<N>>);
  } else {
    return false;
  }
}

__device__ __forceinline__ int quad_lane() { return threadIdx.x % kQuad; }

template <class N>
__device__ __forceinline__ N sum_across_quad(N x) {
#pragma unroll
  for (int distance = 1; distance < kQuad; distance *= 2) {
    x = x + N::assemble([&](int i) { return __shfl_xor_sync(kWholeWarp, x.part(i), distance); });
  }
  return x;
}

// Shares items among the block's quads. All lanes make every call, so that they can shuffle, and
// the second argument says whether the item exists.
template <class Visit>
__device__ __forceinline__ void for_each_by_quad(Index count, Visit visit) {
  for (Index first = 0; first < count; first += blockDim.x / kQuad) {
    const Index item = first + threadIdx.x / kQuad;
    visit(item, item < count);
  }
}

template <class T, class N>
class Sequence {
  using V = Part<N>;

 public:
  __device__ __forceinline__ Sequence(const ChainProblem<T>& problem, const Workspace<T>& space,
                                      const Slice<T>& slice, Index member)
      : problem(problem),
        space(space),
        index(slice.first + member),
        length(problem.length(index)),
        modes(problem.modes),
        padded(space.padded),
        marginals(slice.marginals ? slice.marginals + member * problem.steps * modes : nullptr),
        log_emission_(slice.log_emission),
        member_(member) {
    const Index size = problem.steps * padded;
    emission = reinterpret_cast<N*>(space.rows) + size * (is_smoothed() ? 3 : 2) * blockIdx.x;
    forward = emission + size;
    backward = forward + size;
  }

  __device__ __forceinline__ bool is_smoothed() const {
    return !kIsMaxPlus<N> && problem.task == Task::smooth;
  }

  // Writes e, and adds this thread's share of the peaks. Returns whether the input is valid.
  __device__ __forceinline__ bool read(double& log_likelihood) {
    if (!*space.valid || length < 1 || length > problem.steps) return false;
    read_gradients();
    bool invalid = false;
    for_each_by_quad(length, [&](Index t, bool exists) {
      const bool gap = exists && std::isnan(log_emission_(member_, t, 0));
      // A finite peak, so that a step that no mode can explain gives e = 0 and not NaN.
      V peak = gap ? 0 : std::numeric_limits<V>::lowest();
#pragma unroll 4
      for (int k = quad_lane(); k < (exists ? modes : 0); k += kQuad) {
        const V log_density = log_emission_(member_, t, k);
        invalid |= log_density == kInfinity<V> || std::isnan(log_density) != gap;
        peak = max(log_density, peak);
      }
      peak = across_warp(peak, Maximum{}, kQuad);
      if (!exists) return;
      if (quad_lane() == 0) log_likelihood += peak;
      for (int k = quad_lane(); k < padded; k += kQuad) {
        emission[t * padded + k] = k < modes ? density(t, k, gap, peak) : N::zero();
      }
    });
    return !__syncthreads_or(invalid);
  }

  __device__ __forceinline__ N initial(int k) const { return parameter(2 * padded, k); }

  // A[i,j], or A[j,i] if `transposed`. Adjacent j are adjacent in memory either way.
  __device__ __forceinline__ N transition(int i, int j, bool transposed = false) const {
    const N entry = parameter(transposed * padded + i, j);
    if constexpr (kIsDual<N>) {
      if (problem.grad_counts && i < modes && j < modes) {
        return entry.tilted(problem.grad_counts(index, transposed ? j : i, transposed ? i : j) *
                            rate_scale_);
      }
    }
    return entry;
  }

  // What a probability contributes to the outputs: itself, or a gradient in the backward pass.
  __device__ __forceinline__ V output(N probability) const {
    V result = probability.linear() * value_weight_;
    if constexpr (kIsDual<N>) result += probability.slope.linear() * slope_weight_;
    return result;
  }

  // Fills the marginals, or the path, from step `first` on.
  __device__ __forceinline__ void fill_from(Index first, T marginal) const {
    for (Index i = first * modes + threadIdx.x; marginals && i < problem.steps * modes;
         i += blockDim.x) {
      marginals[i] = marginal;
    }
    for (Index t = first + threadIdx.x; problem.path && t < problem.steps; t += blockDim.x) {
      problem.path(index, t) = -1;
    }
  }

  __device__ __forceinline__ void keep_count(int i, int j, double count) const {
    if (problem.counts) problem.counts(index, i, j) = count;
    if (space.total_counts) space.total_counts[(blockIdx.x * modes + i) * modes + j] += count;
  }
  __device__ __forceinline__ void keep_first(int k, double marginal) const {
    if (space.total_first) space.total_first[blockIdx.x * modes + k] += marginal;
  }
  __device__ __forceinline__ void keep_log_likelihood(double value) const {
    if (problem.log_likelihood && threadIdx.x == 0) problem.log_likelihood(index) = value;
  }

  const ChainProblem<T>& problem;
  const Workspace<T>& space;
  const Index index, length;
  const int modes, padded;
  T* const marginals;
  N *emission, *forward, *backward;

 private:
  __device__ __forceinline__ N parameter(int row, int column) const {
    const V value = space.parameters[row * padded + column];
    return kIsMaxPlus<N> ? N::from_log(value) : N::from(value);
  }

  __device__ __forceinline__ N density(Index t, int k, bool gap, V peak) const {
    const N e = N::from_log(gap ? 0 : log_emission_(member_, t, k) - peak);
    if constexpr (kIsDual<N>) {
      if (problem.grad_marginals)
        return e.tilted(problem.grad_marginals(index, t, k) * rate_scale_);
    }
    return e;
  }

  __device__ __forceinline__ void read_gradients() {
    value_weight_ = problem.grad_log_likelihood ? problem.grad_log_likelihood(index) : 1;
    if constexpr (kIsDual<N>) {
      // Slopes follow a direction of size 1, so that they underflow no sooner than values do.
      const T size =
          max(largest(problem.grad_marginals, length), largest(problem.grad_counts, modes));
      slope_weight_ = across_block(size, shared<T>(), Maximum{});
      rate_scale_ = 1 / slope_weight_;
    }
  }

  // The largest magnitude in this thread's share of an optional array, and at least a normal
  // number.
  __device__ __forceinline__ T largest(const View<const T, 3>& array, Index rows) const {
    T most = std::numeric_limits<T>::min();
    for_each_by_quad(array ? rows : 0, [&](Index row, bool exists) {
      for (int k = quad_lane(); exists && k < modes; k += kQuad) {
        most = max(std::abs(array(index, row, k)), most);
      }
    });
    return most;
  }

  const View<const T, 3>& log_emission_;
  const Index member_;
  V value_weight_ = 1, slope_weight_ = 0, rate_scale_ = 0;
};

}  // namespace physio_ext::cuda
