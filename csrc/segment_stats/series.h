// From the segments of one series to its outputs, and back; for host and device.
#pragma once

#include <cmath>

#include "common/math.h"
#include "segment_stats/problem.h"

namespace physio_ext::PHYSIO_TARGET {

// Arrays over a series' segments, in double: a mean's small changes must survive a large offset.
// A segment without samples has count 0 and NaN statistics.
struct Segments {
  double* statistic[kStatistics];
  double* count;
  Index size;

  PHYSIO_INLINE Segments slice(Index first, Index length) const {
    return {
        {statistic[0] + first, statistic[1] + first, statistic[2] + first, statistic[3] + first},
        count + first,
        length};
  }
};

// The extremes of a series.
struct Extent {
  double highest = -kInfinity<double>, lowest = kInfinity<double>;
  double highest_mean = -kInfinity<double>, lowest_mean = kInfinity<double>;

  PHYSIO_INLINE explicit Extent(Segments segments) {
    for (Index m = 0; m < segments.size; ++m) {
      highest = max(segments.statistic[kMax][m], highest);
      lowest = min(segments.statistic[kMin][m], lowest);
      highest_mean = max(segments.statistic[kMean][m], highest_mean);
      lowest_mean = min(segments.statistic[kMean][m], lowest_mean);
    }
  }

  // The factor that scales the series to [0, 1]: 0 if it is constant.
  PHYSIO_INLINE double scale() const { return highest > lowest ? 1 / (highest - lowest) : 0; }
  PHYSIO_INLINE double trend() const {
    return highest >= lowest ? (highest_mean - lowest_mean) * scale() : NAN;
  }
};

template <class T>
PHYSIO_INLINE void write_series(Segments segments, Index series, const SegmentOutputs<T>& outputs) {
  const Extent extent(segments);
  const double scale = extent.scale();
  const Index size = segments.size;
  T* differences = outputs.differences + series * 3 * (size - 1);
  for (int kind = kMax; kind <= kMin; ++kind, differences += size - 1) {
    const double* values = segments.statistic[kind];
    for (Index m = 0; m + 1 < size; ++m)
      differences[m] = std::abs(values[m + 1] - values[m]) * scale;
  }
  outputs.trend[series] = extent.trend();
}

// Adds `gradient` to the segments where `values` equals `extreme`, in equal shares.
PHYSIO_INLINE void share_among(const double* values, Index size, double extreme, double gradient,
                               double* gradients) {
  Index ties = 0;
  for (Index m = 0; m < size; ++m) ties += values[m] == extreme;
  for (Index m = 0; m < size; ++m) gradients[m] += values[m] == extreme ? gradient / ties : 0;
}

// Writes the gradient of each segment's four statistics, counting what reaches them through the
// differences and the trend.
template <class T>
PHYSIO_INLINE void gather_gradients(Segments segments, Index series, const SegmentOutputs<T>& given,
                                    Segments gradients) {
  const Index size = segments.size;
  for (int kind = 0; kind < kStatistics; ++kind) {
    const T* direct = given.of_segments[kind];
    for (Index m = 0; m < size; ++m)
      gradients.statistic[kind][m] = direct ? direct[series * size + m] : 0;
  }
  const Extent extent(segments);
  const double scale = extent.scale();
  if (scale == 0) return;

  double grad_range = 0;
  for (int kind = kMax; given.differences && kind <= kMin; ++kind) {
    const T* of_differences = given.differences + (series * 3 + kind - kMax) * (size - 1);
    for (Index m = 0; m + 1 < size; ++m) {
      const double change = segments.statistic[kind][m + 1] - segments.statistic[kind][m];
      if (!(std::abs(change) > 0)) continue;  // also beside an empty segment
      const double gradient = std::copysign(scale, change) * of_differences[m];
      gradients.statistic[kind][m + 1] += gradient;
      gradients.statistic[kind][m] -= gradient;
      grad_range -= gradient * change * scale;
    }
  }
  const auto share = [&](int kind, double extreme, double gradient) {
    share_among(segments.statistic[kind], size, extreme, gradient, gradients.statistic[kind]);
  };
  if (given.trend) {
    const double gradient = given.trend[series] * scale;
    share(kMean, extent.highest_mean, gradient);
    share(kMean, extent.lowest_mean, -gradient);
    grad_range -= gradient * extent.trend();
  }
  share(kMax, extent.highest, grad_range);
  share(kMin, extent.lowest, -grad_range);
}

}  // namespace physio_ext::PHYSIO_TARGET
