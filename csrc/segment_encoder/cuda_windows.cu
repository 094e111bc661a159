// The mean and covariance of a convolution's windows (problem.h), in double.
//
// products[i,d] = sum over positions t of x[t × stride + i] x[t × stride + i + d]. Moving i on by
// one stride only drops the first term and adds one at the end. So just the first `stride` rows
// take a pass over the samples, a warp to each run of positions. The others get their difference
// from the row one stride up, a thread to each segment. Each block has a row of `parts`
// [taps, taps + 1], whose last column sums the samples themselves.
#include "segment_encoder/problem.h"
#include "segment_encoder/products.cuh"

namespace physio_ext::cuda {
namespace {

constexpr int kRun = 1024, kLags = 10;
constexpr Index kMostBlocks = 1056, kMostParts = 1 << 24;

template <class T>
__device__ __forceinline__ T fill_of(const WindowProblem<T>& problem, Index segment) {
  return problem.fill ? problem.fill(segment) : NAN;
}

// The first sample of all. It is taken from the others, so that an offset costs no precision.
template <class T>
__device__ __forceinline__ double origin_of(const WindowProblem<T>& problem) {
  const T x = problem.samples(0, 0);
  return x == x ? x : fill_of(problem, 0);
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    sum_products(const WindowProblem<T> problem, Index positions, double* parts) {
  const int taps = problem.mean.size[0];
  const Index segments = problem.samples.size[0], runs = divide_up<Index>(positions, kRun);
  const Index threads = Index(gridDim.x) * kThreads, step = problem.samples.stride[1];
  const double origin = origin_of(problem);
  for (int i = 0; i < taps; ++i) {
    double* row = parts + (Index(blockIdx.x) * taps + i) * (taps + 1);
    for (int first_lag = 0; first_lag < taps; first_lag += kLags) {
      double sums[kLags + 1] = {};
      const auto add = [&](Index segment, Index t, T fill, double factor) {
        const T* window = &problem.samples(segment, t * problem.stride + i);
        const auto sample = [&](int lag) {
          const T x = window[lag * step];
          return (x == x ? x : fill) - origin;
        };
        const double left = factor * sample(0);
        // Lags past the window repeat its last sample, so that no load waits on a branch.
#pragma unroll
        for (int d = 0; d < kLags; ++d)
          sums[d] += left * sample(min<int>(first_lag + d, taps - 1 - i));
        sums[kLags] += left;
      };

      if (i < problem.stride) {
        for (Index run = thread_index() / kWarp; run < segments * runs; run += threads / kWarp) {
          const Index segment = run / runs, first = run % runs * kRun;
          const T fill = fill_of(problem, segment);
#pragma unroll 2
          for (Index t = first + lane_index(); t < min<Index>(first + kRun, positions); t += kWarp)
            add(segment, t, fill, 1);
        }
      } else {
        for (Index segment = thread_index(); segment < segments; segment += threads) {
          add(segment, positions - 1, fill_of(problem, segment), 1);
          add(segment, -1, fill_of(problem, segment), -1);
        }
      }
      Share(0, 1).add_up(sums, shared<double>(), [&](int, int d, double total) {
        if (d == kLags || first_lag + d < taps) row[d == kLags ? taps : first_lag + d] = total;
      });
    }
  }
}

// A thread has one pair of taps.
template <class T>
__global__ void __launch_bounds__(kThreads)
    write_moments(const WindowProblem<T> problem, Index positions, const double* totals) {
  const Index taps = problem.mean.size[0], i = thread_index() / taps, j = thread_index() % taps;
  if (i > j) return;
  const auto average = [&](Index row, Index column) {
    double sum = 0;
#pragma unroll 1
    for (; row >= 0; row -= problem.stride) sum += totals[row * (taps + 1) + column];
    return sum / (problem.samples.size[0] * positions);
  };
  const double mean = average(i, taps);
  problem.covariance(i, j) = problem.covariance(j, i) = average(i, j - i) - mean * average(j, taps);
  if (i == j) problem.mean(i) = mean + origin_of(problem);
}

}  // namespace

template <class T>
void window_moments(const Queue& queue, const WindowProblem<T>& problem) {
  const Index taps = problem.mean.size[0], size = taps * (taps + 1);
  const Index positions = convolved_length(problem.samples.size[1], taps, problem.stride);
  const Index runs = problem.samples.size[0] * divide_up<Index>(positions, kRun);
  const Index blocks =
      std::min({divide_up<Index>(runs, kThreads / kWarp), kMostBlocks, kMostParts / size + 1});
  double *parts = queue.scratch<double>((blocks + 1) * size), *totals = parts + blocks * size;
  launch(queue, sum_products<T>, {blocks, kThreads, kThreads * (kLags + 1) * sizeof(double)},
         problem, positions, parts);
  add_parts(queue, parts, blocks, size, totals);
  launch(queue, write_moments<T>, {divide_up<Index>(taps * taps, kThreads), kThreads}, problem,
         positions, totals);
}

template void window_moments(const Queue&, const WindowProblem<float>&);
template void window_moments(const Queue&, const WindowProblem<double>&);

}  // namespace physio_ext::cuda
