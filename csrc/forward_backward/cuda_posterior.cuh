// From the predictions f and b (cuda_recursion.cuh) to the results. No step waits for another.
//
//   filter[t] = f[t] ⊙ e[t] / s[t],  s[t] = sum(f[t] ⊙ e[t])
//   u[t] = b[t] ⊙ e[t] / z[t],       z[t] = sum(f[t] ⊙ e[t] ⊙ b[t])
//   log-likelihood = sum over t of peak[t] + log s[t]
//   marginals[t] = f[t] ⊙ u[t],  counts = A ⊙ sum over t of outer(filter[t-1], u[t])
//
// The filter replaces f, and u replaces b. A quad takes a step, and then a tile of the counts, of
// which each lane sums every fourth step: kRun of them in N, and those sums in double.
#pragma once

#include "forward_backward/cuda_sequence.cuh"

namespace physio_ext::cuda {

template <class N>
__device__ __forceinline__ double logarithm(N x) {
  if constexpr (kIsMaxPlus<N>) {
    return x.log;
  } else {
    const auto parts = x.wide();
    return std::log(double{parts.mantissa}) + parts.exponent * kLn2;
  }
}

// Writes the filter, u and the marginals, and adds this thread's share of log s. Returns whether
// they are right.
template <class T, class N>
__device__ __forceinline__ bool normalise(const Sequence<T, N>& s, double& log_likelihood) {
  const bool smoothed = s.is_smoothed();
  bool doubtful = false;
  for_each_by_quad(s.length, [&](Index t, bool exists) {
    const Index row = t * s.padded;
    N sum = N::zero(), evidence = N::zero();
#pragma unroll(sizeof(N) <= 8 ? 4 : 1)
    for (int k = quad_lane(); k < (exists ? s.modes : 0); k += kQuad) {
      const N joint = s.forward[row + k] * s.emission[row + k];
      sum = sum + joint;
      if (smoothed) evidence = multiply_add(joint, s.backward[row + k], evidence);
    }
    sum = sum_across_quad(sum);
    evidence = smoothed ? sum_across_quad(evidence) : sum;
    if (!exists) return;
    doubtful |= is_doubtful(evidence);
    if (quad_lane() == 0) log_likelihood += logarithm(sum);

    const N per_sum = sum.reciprocal(), per_evidence = evidence.reciprocal();
#pragma unroll 1
    for (int k = quad_lane(); k < s.modes; k += kQuad) {
      const N f = s.forward[row + k], e = s.emission[row + k];
      N marginal = s.forward[row + k] = f * e * per_sum;
      if (smoothed) marginal = f * (s.backward[row + k] = s.backward[row + k] * e * per_evidence);
      if constexpr (!kIsMaxPlus<N>) {
        // Rounding could lift a probability just past 1.
        const T value = s.output(marginal), most = s.problem.grad_log_likelihood ? value : 1;
        if (s.marginals) s.marginals[t * s.modes + k] = min(value, most);
      }
    }
  });
  return !__syncthreads_or(doubtful);
}

template <class T, class N>
__device__ __forceinline__ void count_transitions(const Sequence<T, N>& s) {
  // As large a tile as registers allow.
  constexpr int kRows = sizeof(N) == 4 ? 4 : sizeof(N) == 8 ? 2 : 1;
  constexpr int kColumns = sizeof(N) <= 8 ? 4 : 2, kRun = 32;
  const int across = s.padded / kColumns;
  for_each_by_quad(s.padded / kRows * across, [&](int tile, bool exists) {
    const int top = tile / across * kRows, left = tile % across * kColumns;
    double counts[kRows * kColumns] = {};
    for (Index first = 1 + quad_lane(); exists && first < s.length; first += kRun * kQuad) {
      N sums[kRows * kColumns];
#pragma unroll
      for (int n = 0; n < kRows * kColumns; ++n) sums[n] = N::zero();
      const int steps = min<Index>(divide_up<Index>(s.length - first, kQuad), kRun);
#pragma unroll(sizeof(N) == 4 ? 4 : 1)
      for (int step = 0; step < steps; ++step) {
        const Index row = (first + step * kQuad) * s.padded;
        const auto before = Pack<N, kRows>::load(s.forward + row - s.padded + top);
        const auto after = Pack<N, kColumns>::load(s.backward + row + left);
#pragma unroll
        for (int n = 0; n < kRows * kColumns; ++n) {
          sums[n] = multiply_add(before.at[n / kColumns], after.at[n % kColumns], sums[n]);
        }
      }
#pragma unroll
      for (int n = 0; n < kRows * kColumns; ++n) {
        counts[n] += s.output(sums[n] * s.transition(top + n / kColumns, left + n % kColumns));
      }
    }
#pragma unroll
    for (int n = 0; n < kRows * kColumns; ++n) {
      const double count = across_warp(counts[n], Sum{}, kQuad);
      const int i = top + n / kColumns, j = left + n % kColumns;
      if (quad_lane() == n % kQuad && i < s.modes && j < s.modes) s.keep_count(i, j, count);
    }
  });
  for (int k = threadIdx.x; k < s.modes; k += blockDim.x) {
    s.keep_first(k, s.output(s.initial(k) * s.backward[k]));
  }
}

}  // namespace physio_ext::cuda
