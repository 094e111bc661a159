// The switching VAR as an emission model on a GPU. With x and W as in problem.h and whitening.h,
// and m the marginals or, in the backward pass, the gradient of the log-densities:
//
//   log-density[t,k] = log_peak[k] - |W[k] x[t]|²
//   moments[k] = sum over t of m[t,k] outer(x[t], x[t])
//   gradient of x[t] = sum over k of W[k]ᵀ pull[t,k],  pull[t,k] = -2 m[t,k] W[k] x[t]
//
// No step depends on another, so these are launches over all steps, before and after the
// recursion's. They take a slice of the batch at a time, whose steps are the rows of arrays in
// scratch. At a step without evidence every feature is 0, so it has log-density 0 and adds to
// nothing.
//
// Sums are in T, but for the moments: those are summed in T over kRun steps, and then in double.
#include "forward_backward/cuda_solver.cuh"
#include "svar/whitening.h"

namespace physio_ext::cuda {
namespace {

constexpr int kThreads = 256, kRun = 32;
constexpr Index kMostInSlice = 4096;
// The moments are summed in parts, each over its own stretch of rows.
constexpr Index kMostParts = 1024, kPartBytes = 64 << 20;

template <class T>
struct Arrays {
  int modes, padded;  // K; F rounded up to kQuad
  T* weights;         // [D,F,K]
  T* log_peaks;       // [K], NaN if a mode's parameters are invalid

  Index first, rows;  // the slice's first sequence, and its sequences × T
  T* features;        // [rows,padded]
  T* log_densities;   // [rows,K]
  T* marginals;       // [rows,K], optional
  T* pulls;           // [rows,D,K], optional
};

Geometry thread_for_each(Index count) { return {divide_up<Index>(count, kThreads), kThreads}; }

// This thread's place in an array with so many columns. Most grids need no 64-bit division.
struct Place {
  Index row;
  int column;

  __device__ __forceinline__ explicit Place(int columns) {
    const Index index = thread_index();
    row = index <= UINT32_MAX ? unsigned(index) / unsigned(columns) : index / columns;
    column = index - row * columns;
  }
};

template <class T>
__device__ __forceinline__ bool is_symmetric(const SvarProblem<T>& problem, int k) {
  for (int i = 0; i < problem.channels(); ++i) {
    for (int j = 0; j < i; ++j) {
      if (!problem.is_symmetric_at(k, i, j)) return false;
    }
  }
  return true;
}

// A thread for each mode. `room` is [K, D × (D + F)].
template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    write_weights(SvarProblem<T> problem, Arrays<T> arrays, double* room) {
  const int k = threadIdx.x, channels = problem.channels(), size = channels * problem.features();
  if (k >= arrays.modes) return;
  double* w = room + Index{k} * (size + channels * channels);
  const double log_peak = whiten(problem, k, w + size, w);
  bool valid = is_symmetric(problem, k);
  for (int i = 0; i < size; ++i) {
    valid &= std::isfinite(w[i]);
    arrays.weights[Index{i} * arrays.modes + k] = w[i];
  }
  arrays.log_peaks[k] = valid ? log_peak : NAN;
}

// A thread for each row. The constant feature is NaN where a sample is infinite.
template <class T>
__global__ void __launch_bounds__(kThreads)
    write_features(ChainProblem<T> chain, SvarProblem<T> problem, Arrays<T> arrays) {
  const Index row = thread_index();
  if (row >= arrays.rows) return;
  const Index b = arrays.first + row / chain.steps, t = row % chain.steps;
  const int channels = problem.channels(), lags = problem.lags();
  const bool within = t < chain.length(b);
  bool evidence = within && t >= lags, infinite = false;
  for (int d = 0; within && d < channels; ++d) {
    infinite |= std::isinf(problem.y(b, t, d));
    for (int p = 0; evidence && p <= lags; ++p) evidence = !std::isnan(problem.y(b, t - p, d));
  }

  // Features stay finite, so that a step whose marginals are 0 adds 0 to the moments.
  constexpr T kLargest = std::numeric_limits<T>::max();
  T* x = arrays.features + row * arrays.padded;
  for (int p = 0; p <= lags; ++p) {
    for (int d = 0; d < channels; ++d) {
      T value = 0;
      if (evidence) value = problem.y(b, t - p, d) - (p < lags ? problem.y(b, t - p - 1, d) : 0);
      *x++ = min(max(value, -kLargest), kLargest);
    }
  }
  *x++ = infinite ? NAN : evidence;
  for (int f = problem.features(); f < arrays.padded; ++f) *x++ = 0;
}

// (W[k] x[row])[d]
template <class T>
__device__ __forceinline__ T residual(const SvarProblem<T>& problem, const Arrays<T>& arrays,
                                      Index row, int k, int d) {
  const T* x = arrays.features + row * arrays.padded;
  const T* weights = arrays.weights + Index{d} * problem.features() * arrays.modes + k;
  T sum = 0;
  for (int f = 0; f < problem.features(); ++f) sum += weights[f * arrays.modes] * x[f];
  return sum;
}

// A thread for each row and mode.
template <class T>
__global__ void __launch_bounds__(kThreads)
    write_log_densities(SvarProblem<T> problem, Arrays<T> arrays) {
  const auto [row, k] = Place(arrays.modes);
  if (row >= arrays.rows) return;
  const T peak =
      arrays.features[row * arrays.padded + problem.features() - 1] * arrays.log_peaks[k];
  T log_density = peak;
  for (int d = 0; d < problem.channels(); ++d) {
    const T distance = residual(problem, arrays, row, k, d);
    log_density -= distance * distance;
  }
  // A residual that overflows, even to NaN, rules the mode out.
  arrays.log_densities[thread_index()] =
      std::isnan(peak) ? kInfinity<T> : max(log_density, -kInfinity<T>);
}

// How many tiles of kQuad × kQuad cover the lower triangle of a mode's moments.
PHYSIO_INLINE int count_tiles(int padded) { return padded / kQuad * (padded / kQuad + 1) / 2; }

// A thread for each part, tile and mode. The first slice sets parts [count,K,F,F], and others add.
template <class T>
__global__ void __launch_bounds__(kThreads)
    add_moments(SvarProblem<T> problem, Arrays<T> arrays, double* parts, Index count) {
  const int modes = arrays.modes, features = problem.features();
  const auto [part, column] = Place(count_tiles(arrays.padded) * modes);
  if (part >= count) return;
  const int k = column % modes;
  int top = 0, left = column / modes * kQuad;
  while (left > top) left -= top += kQuad;

  const Index share = divide_up(arrays.rows, count), end = min((part + 1) * share, arrays.rows);
  double totals[kQuad * kQuad] = {};
  for (Index first = part * share; first < end; first += kRun) {
    T sums[kQuad * kQuad] = {};
    const int steps = min<Index>(end - first, kRun);
#pragma unroll 4
    for (int step = 0; step < steps; ++step) {
      const T weight = arrays.marginals[(first + step) * modes + k];
      const T* x = arrays.features + (first + step) * arrays.padded;
      const auto a = Pack<T, kQuad>::load(x + top), b = Pack<T, kQuad>::load(x + left);
#pragma unroll
      for (int n = 0; n < kQuad * kQuad; ++n) sums[n] += weight * a.at[n / kQuad] * b.at[n % kQuad];
    }
#pragma unroll
    for (int n = 0; n < kQuad * kQuad; ++n) totals[n] += sums[n];
  }

  double* moments = parts + (part * modes + k) * features * features;
#pragma unroll
  for (int n = 0; n < kQuad * kQuad; ++n) {
    const int i = top + n / kQuad, j = left + n % kQuad;
    if (i >= features || j > i) continue;
    const bool needed = problem.intercepts || i < features - 1 || j == i;
    const double before = arrays.first > 0 ? moments[i * features + j] : 0;
    moments[i * features + j] = moments[j * features + i] = needed ? before + totals[n] : 0;
  }
}

// A thread for each row and mode.
template <class T>
__global__ void __launch_bounds__(kThreads) write_pulls(SvarProblem<T> problem, Arrays<T> arrays) {
  const auto [row, k] = Place(arrays.modes);
  if (row >= arrays.rows) return;
  const T weight = arrays.marginals[thread_index()];
  for (int d = 0; d < problem.channels(); ++d) {
    // The residual of a mode without weight may have overflowed.
    arrays.pulls[(row * problem.channels() + d) * arrays.modes + k] =
        weight == 0 ? 0 : -2 * weight * residual(problem, arrays, row, k, d);
  }
}

// A quad for each sample, which gathers from the steps that it is a lag of. As lag p it is added to
// feature p and taken from feature p - 1.
template <class T>
__global__ void __launch_bounds__(kThreads) write_grad_y(SvarProblem<T> problem, Arrays<T> arrays) {
  const int channels = problem.channels(), modes = arrays.modes;
  const auto [row, column] = Place(channels * kQuad);
  const int channel = column / kQuad, lane = column % kQuad;
  const Index steps = problem.y.size[1], t = row % steps;
  T sum = 0;
  for (int p = 0; row < arrays.rows && p <= problem.lags() && t + p < steps; ++p) {
    for (int d = 0; d < channels; ++d) {
      const T* pulls = arrays.pulls + ((row + p) * channels + d) * modes;
      const T* weights =
          arrays.weights + (Index{d} * problem.features() + p * channels + channel) * modes;
      for (int k = lane; k < modes; k += kQuad) {
        sum += pulls[k] * (weights[k] - (p > 0 ? weights[k - channels * modes] : 0));
      }
    }
  }
  sum = across_warp(sum, Sum{}, kQuad);
  if (row < arrays.rows && lane == 0) problem.grad_y(arrays.first + row / steps, t, channel) = sum;
}

// Launches the kernels above.
template <class T>
class Emissions {
 public:
  Emissions(const Queue& queue, const ChainProblem<T>& chain, const SvarProblem<T>& problem)
      : queue_(queue), chain_(chain), problem_(problem) {
    const Index modes = arrays_.modes = chain.modes, channels = problem.channels();
    const Index features = problem.features();
    arrays_.padded = round_up(problem.features(), kQuad);
    arrays_.weights = queue.scratch<T>((channels * features + 1) * modes);
    arrays_.log_peaks = arrays_.weights + channels * features * modes;
    launch(queue, write_weights<T>, {1, round_up(chain.modes, kWarp)}, problem, arrays_,
           queue.scratch<double>(modes * channels * (channels + features)));

    const Index columns =
        arrays_.padded + modes * (1 + bool(problem.moments) + bool(problem.grad_y) * channels);
    const Index fitting = kScratchBytes / (chain.steps * columns * Index{sizeof(T)});
    most_sequences_ = std::min(chain.batch, std::clamp<Index>(fitting, 1, kMostInSlice));
    const Index rows = most_sequences_ * chain.steps;
    arrays_.features = queue.scratch<T>(rows * arrays_.padded);
    arrays_.log_densities = queue.scratch<T>(rows * modes);
    if (problem.grad_y) arrays_.pulls = queue.scratch<T>(rows * channels * modes);
    if (!problem.moments) return;
    arrays_.marginals = queue.scratch<T>(rows * modes);
    const Index most_parts = kPartBytes / (moments_size() * Index{sizeof(double)});
    part_count_ =
        std::min(divide_up<Index>(rows, kRun), std::clamp<Index>(most_parts, 1, kMostParts));
    parts_ = part_count_ == 1 ? problem.moments.data
                              : queue.scratch<double>(part_count_ * moments_size());
  }

  Index most_sequences() const { return most_sequences_; }

  // Writes the log-densities of the slice that starts at this sequence.
  Slice<T> fill(Index first) {
    const Index count = std::min(most_sequences_, chain_.batch - first);
    const Index steps = chain_.steps, modes = chain_.modes;
    arrays_.first = first;
    arrays_.rows = count * steps;
    launch(queue_, write_features<T>, thread_for_each(arrays_.rows), chain_, problem_, arrays_);
    launch(queue_, write_log_densities<T>, thread_for_each(arrays_.rows * modes), problem_,
           arrays_);
    if (chain_.marginals) arrays_.marginals = chain_.marginals.data + first * steps * modes;
    return {first,
            {arrays_.log_densities, {count, steps, modes}, {steps * modes, modes, 1}},
            arrays_.marginals};
  }

  // Takes that slice's marginals.
  void absorb() const {
    const Index rows = arrays_.rows, modes = chain_.modes;
    if (problem_.moments) {
      launch(queue_, add_moments<T>,
             thread_for_each(part_count_ * count_tiles(arrays_.padded) * modes), problem_, arrays_,
             parts_, part_count_);
    }
    if (problem_.grad_y) {
      launch(queue_, write_pulls<T>, thread_for_each(rows * modes), problem_, arrays_);
      launch(queue_, write_grad_y<T>, thread_for_each(rows * problem_.channels() * kQuad), problem_,
             arrays_);
    }
  }

  void finish() const {
    if (problem_.moments && part_count_ != 1) {
      add_parts(queue_, parts_, part_count_, moments_size(), problem_.moments.data);
    }
  }

 private:
  Index moments_size() const {
    return Index{chain_.modes} * problem_.features() * problem_.features();
  }

  const Queue& queue_;
  const ChainProblem<T>& chain_;
  const SvarProblem<T>& problem_;
  Arrays<T> arrays_{};
  Index most_sequences_, part_count_ = 0;
  double* parts_ = nullptr;
};

}  // namespace

template <class T>
void svar(const Queue& queue, const ChainProblem<T>& chain, const SvarProblem<T>& problem) {
  Emissions<T> emissions(queue, chain, problem);
  const Solver<T> solver(queue, chain, emissions.most_sequences());
  for (Index first = 0; first < chain.batch; first += emissions.most_sequences()) {
    solver.run(emissions.fill(first));
    emissions.absorb();
  }
  solver.finish();
  emissions.finish();
}

template void svar(const Queue&, const ChainProblem<float>&, const SvarProblem<float>&);
template void svar(const Queue&, const ChainProblem<double>&, const SvarProblem<double>&);

}  // namespace physio_ext::cuda
