// Statistics of R series of M segments of S samples, skipping NaN: what is asked.
#pragma once

#include "common/isa.h"
#include "common/queue.h"

namespace physio_ext {

// The four statistics of a segment, in the order of the outputs.
enum Statistic { kSd, kMax, kMean, kMin, kStatistics };

// Contiguous. They hold the statistics going forwards, and their gradients going backwards.
template <class T>
struct SegmentOutputs {
  T* of_segments[kStatistics];  // each [R,M]
  // [R,3,M-1]: absolute neighbour differences of max, mean and min, over the series' range
  T* differences;
  T* trend;  // [R]: largest less smallest mean, over the series' range
};

template <class T>
struct SegmentProblem {
  int threads;
  Index segment_length;
  View<const T, 2> x;         // [R, M × S]
  SegmentOutputs<T> outputs;  // backwards, each is optional
  View<T, 2> grad_x;          // contiguous; present only backwards
};

template <Isa, class T>
void segment_stats(const SegmentProblem<T>& problem);

namespace cuda {
template <class T>
void segment_stats(const Queue& queue, const SegmentProblem<T>& problem);
}

}  // namespace physio_ext
