// Segment statistics (problem.h), forwards and backwards.
//
// A team of threads has a segment: the whole block if it is long, and else some lanes of a warp.
// Each thread sums, in double, its samples' deviations from its first one, so memory is read once.
// The segments' statistics go to scratch memory, in double, and then a warp has each series
// (series.h). The backward pass measures the segments again, then gives the samples their
// gradients.
#include "common/cuda.cuh"
#include "segment_stats/series.h"

namespace physio_ext::cuda {
namespace {

constexpr int kThreads = 128;
constexpr Index kLongestShort = 1024;  // a longer segment has a block
constexpr int kInFlight = 4;           // loads of 16 bytes, for each thread

// The threads that have one segment.
template <class T>
class Team {
 public:
  __device__ __forceinline__ Team(const SegmentProblem<T>& problem, int size)
      : size(size),
        rank(threadIdx.x % size),
        length_(problem.segment_length),
        stride_(problem.x.stride[1]) {
    const Index per_series = problem.x.size[1] / length_, all = problem.x.size[0] * per_series;
    segment = Index(blockIdx.x) * (kThreads / size) + threadIdx.x / size;
    // Spare teams repeat the last segment, since all of a warp must come to its shuffles.
    is_spare = segment >= all;
    if (is_spare) segment = all - 1;
    samples_ = &problem.x(segment / per_series, segment % per_series * length_);
  }

  __device__ __forceinline__ T sample(Index i) const { return samples_[i * stride_]; }

  // Calls visit(x) for this thread's samples, and perhaps for some NaN.
  template <class Visit>
  __device__ __forceinline__ void for_samples(Visit visit) const {
    constexpr int kSize = 16 / sizeof(T);
    const Index unaligned = -reinterpret_cast<std::uintptr_t>(samples_) / sizeof(T) % kSize;
    const Index head = stride_ == 1 ? min<Index>(unaligned, length_) : length_;
    const Index packs = (length_ - head) / kSize;
    const auto* body = reinterpret_cast<const Pack<T, kSize>*>(samples_ + head);
#pragma unroll 1
    for (Index first = rank; first < packs; first += kInFlight * size) {
      Pack<T, kSize> loaded[kInFlight];
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) loaded[k] = body[min<Index>(first + k * size, packs - 1)];
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
#pragma unroll
        for (int i = 0; i < kSize; ++i) visit(first + k * size < packs ? loaded[k].at[i] : T(NAN));
      }
    }
#pragma unroll 4
    for (Index i = rank; i < length_ - packs * kSize; i += size)
      visit(sample(i < head ? i : i + packs * kSize));
  }

  template <class V, class Combine = Sum>
  __device__ __forceinline__ V across(V value, Combine combine = {}) const {
    return size > kWarp ? across_block(value, shared<V>(), combine)
                        : across_warp(value, combine, size);
  }

  const int size, rank;
  Index segment;
  bool is_spare;

 private:
  const Index length_, stride_;
  const T* samples_;
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    measure(const SegmentProblem<T> problem, int team_size, Segments segments) {
  const Team<T> team(problem, team_size);
  T origin = 0, highest = -kInfinity<T>, lowest = kInfinity<T>;
  double sum = 0, squares = 0;
  int seen = 0;
  team.for_samples([&](T x) {
    origin = seen == 0 && x == x ? x : origin;
    const double deviation = x == x ? x - origin : 0;
    seen += x == x;
    sum += deviation;
    squares += deviation * deviation;
    highest = fmax(x, highest);
    lowest = fmin(x, lowest);
  });

  // The mean is summed from the lowest sample, so that a constant segment's is exact.
  highest = team.across(highest, Maximum{});
  lowest = -team.across(-lowest, Maximum{});
  const double count = team.across(double(seen)), above = seen ? double(origin) - lowest : 0;
  const double offset = team.across(seen * above + sum) / count, moved = above - offset;
  const double variance = team.across(squares + moved * (2 * sum + seen * moved)) / count;
  if (team.rank > 0 || team.is_spare) return;

  const double found[kStatistics] = {square_root(relu(variance)), highest, lowest + offset, lowest};
  segments.count[team.segment] = count;
#pragma unroll
  for (int kind = 0; kind < kStatistics; ++kind) {
    const double value = count > 0 ? found[kind] : NAN;
    segments.statistic[kind][team.segment] = value;
    if (!problem.grad_x) problem.outputs.of_segments[kind][team.segment] = value;
  }
}

// A warp, as the workers of series.h.
struct Lanes {
  static constexpr int kCount = kWarp;
  __device__ __forceinline__ static int rank() { return lane_index(); }
  __device__ __forceinline__ static double sum(double x) { return across_warp(x); }
  __device__ __forceinline__ static double largest(double x) { return across_warp(x, Maximum{}); }
};

template <class T>
__global__ void __launch_bounds__(kWarp)
    relate_segments(const SegmentProblem<T> problem, Segments segments, Segments gradients) {
  const Index series = blockIdx.x, size = problem.x.size[1] / problem.segment_length;
  const Segments own = segments.slice(series * size, size);
  if (!problem.grad_x) return write_series<Lanes>(own, series, problem.outputs);
  gather_gradients<Lanes>(own, series, problem.outputs, gradients.slice(series * size, size));
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    spread_gradients(const SegmentProblem<T> problem, int team_size, Segments segments,
                     Segments gradients) {
  const Team<T> team(problem, team_size);
  const T highest = segments.statistic[kMax][team.segment];
  const T lowest = segments.statistic[kMin][team.segment];
  int at_highest = 0, at_lowest = 0;
  team.for_samples([&](T x) {
    at_highest += x == highest;
    at_lowest += x == lowest;
  });
  const double highest_ties = team.across(double(at_highest));
  const double lowest_ties = team.across(double(at_lowest));
  if (team.is_spare) return;

  const SampleGradient<T> gradient(segments, gradients, team.segment, highest_ties, lowest_ties);
  const Index length = problem.segment_length;
  T* grad_x = problem.grad_x.data + team.segment * length;
#pragma unroll 1
  for (Index first = team.rank; first < length; first += kInFlight * team.size) {
    T loaded[kInFlight];  // before any store, which the compiler would not move them past
#pragma unroll
    for (int k = 0; k < kInFlight; ++k)
      loaded[k] = team.sample(min<Index>(first + k * team.size, length - 1));
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      if (first + k * team.size < length) grad_x[first + k * team.size] = gradient(loaded[k]);
    }
  }
}

// A power of two. Each thread of a short segment has up to 16 samples, while there are lanes left.
int team_size_for(Index length) {
  if (length > kLongestShort) return kThreads;
  int size = 1;
  while (size < kWarp && 16 * size < length) size *= 2;
  return size;
}

Segments scratch_segments(const Queue& queue, Index size) {
  double* room = queue.scratch<double>((kStatistics + 1) * size);
  return {{room, room + size, room + 2 * size, room + 3 * size}, room + 4 * size, size};
}

}  // namespace

template <class T>
void segment_stats(const Queue& queue, const SegmentProblem<T>& problem) {
  const Index series = problem.x.size[0];
  const Index all = series * (problem.x.size[1] / problem.segment_length);
  const int team_size = team_size_for(problem.segment_length);
  const Geometry by_segment{divide_up<Index>(all, kThreads / team_size), kThreads,
                            kThreads / kWarp * sizeof(double)};
  const Segments segments = scratch_segments(queue, all);
  const Segments gradients = problem.grad_x ? scratch_segments(queue, all) : Segments{};
  launch(queue, measure<T>, by_segment, problem, team_size, segments);
  launch(queue, relate_segments<T>, {series, kWarp}, problem, segments, gradients);
  if (problem.grad_x)
    launch(queue, spread_gradients<T>, by_segment, problem, team_size, segments, gradients);
}

template void segment_stats(const Queue&, const SegmentProblem<float>&);
template void segment_stats(const Queue&, const SegmentProblem<double>&);

}  // namespace physio_ext::cuda
