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

// The workers that share a series: one thread here, or a warp's lanes on a GPU. Each takes every
// kCount-th segment from its rank on, and writes nothing of the others'.
struct Alone {
  static constexpr int kCount = 1;
  PHYSIO_INLINE static int rank() { return 0; }
  PHYSIO_INLINE static double sum(double x) { return x; }
  PHYSIO_INLINE static double largest(double x) { return x; }
};

// The extremes of a series.
template <class Workers>
struct Extent {
  double highest = -kInfinity<double>, lowest = kInfinity<double>;
  double highest_mean = -kInfinity<double>, lowest_mean = kInfinity<double>;

  PHYSIO_INLINE explicit Extent(Segments segments) {
    for (Index m = Workers::rank(); m < segments.size; m += Workers::kCount) {
      highest = max(segments.statistic[kMax][m], highest);
      lowest = min(segments.statistic[kMin][m], lowest);
      highest_mean = max(segments.statistic[kMean][m], highest_mean);
      lowest_mean = min(segments.statistic[kMean][m], lowest_mean);
    }
    highest = Workers::largest(highest);
    lowest = -Workers::largest(-lowest);
    highest_mean = Workers::largest(highest_mean);
    lowest_mean = -Workers::largest(-lowest_mean);
  }

  // The factor that scales the series to [0, 1]: 0 if it is constant.
  PHYSIO_INLINE double scale() const { return highest > lowest ? 1 / (highest - lowest) : 0; }
  PHYSIO_INLINE double trend() const {
    return highest >= lowest ? (highest_mean - lowest_mean) * scale() : NAN;
  }
};

template <class Workers = Alone, class T>
PHYSIO_INLINE void write_series(Segments segments, Index series, const SegmentOutputs<T>& outputs) {
  const Extent<Workers> extent(segments);
  const double scale = extent.scale();
  const Index size = segments.size;
  T* differences = outputs.differences + series * 3 * (size - 1);
  for (int kind = kMax; kind <= kMin; ++kind, differences += size - 1) {
    const double* values = segments.statistic[kind];
    for (Index m = Workers::rank(); m + 1 < size; m += Workers::kCount)
      differences[m] = std::abs(values[m + 1] - values[m]) * scale;
  }
  if (Workers::rank() == 0) outputs.trend[series] = extent.trend();
}

// Adds `gradient` to the segments where `values` equals `extreme`, in equal shares.
template <class Workers>
PHYSIO_INLINE void share_among(const double* values, Index size, double extreme, double gradient,
                               double* gradients) {
  Index ties = 0;
  for (Index m = Workers::rank(); m < size; m += Workers::kCount) ties += values[m] == extreme;
  const double each = gradient / Workers::sum(ties);
  for (Index m = Workers::rank(); m < size; m += Workers::kCount)
    gradients[m] += values[m] == extreme ? each : 0;
}

// Writes the gradient of each segment's four statistics, counting what reaches them through the
// differences and the trend.
template <class Workers = Alone, class T>
PHYSIO_INLINE void gather_gradients(Segments segments, Index series, const SegmentOutputs<T>& given,
                                    Segments gradients) {
  const Index size = segments.size;
  for (int kind = 0; kind < kStatistics; ++kind) {
    const T* direct = given.of_segments[kind];
    for (Index m = Workers::rank(); m < size; m += Workers::kCount)
      gradients.statistic[kind][m] = direct ? direct[series * size + m] : 0;
  }
  const Extent<Workers> extent(segments);
  const double scale = extent.scale();
  if (scale == 0) return;

  double grad_range = 0;
  for (int kind = kMax; kind <= kMin; ++kind) {
    if (!given.differences) continue;
    const T* of_differences = given.differences + (series * 3 + kind - kMax) * (size - 1);
    const double* values = segments.statistic[kind];
    // Of the change from segment m to the next; 0 if there is none, or either is empty.
    const auto of_change = [&](Index m) {
      const double change = m >= 0 && m + 1 < size ? values[m + 1] - values[m] : 0;
      return std::abs(change) > 0 ? std::copysign(scale, change) * of_differences[m] : 0;
    };
    for (Index m = Workers::rank(); m < size; m += Workers::kCount) {
      const double onward = of_change(m);
      gradients.statistic[kind][m] += of_change(m - 1) - onward;
      if (onward != 0) grad_range -= onward * (values[m + 1] - values[m]) * scale;
    }
  }
  grad_range = Workers::sum(grad_range);
  const auto share = [&](int kind, double extreme, double gradient) {
    share_among<Workers>(segments.statistic[kind], size, extreme, gradient,
                         gradients.statistic[kind]);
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

// The gradient of a sample of segment m, from its value. The samples that tie for the maximum or
// the minimum share its gradient. The SD's is 0 where it is 0.
template <class T>
class SampleGradient {
 public:
  PHYSIO_INLINE SampleGradient(Segments segments, Segments gradients, Index m, double at_highest,
                               double at_lowest) {
    const double sd = segments.statistic[kSd][m], mean = segments.statistic[kMean][m],
                 count = segments.count[m];
    highest_ = segments.statistic[kMax][m];
    lowest_ = segments.statistic[kMin][m];
    origin_ = mean;
    slope_ = sd > 0 ? gradients.statistic[kSd][m] / (count * sd) : 0;
    constant_ = gradients.statistic[kMean][m] / count + slope_ * (origin_ - mean);
    for_highest_ = gradients.statistic[kMax][m] / at_highest;
    for_lowest_ = gradients.statistic[kMin][m] / at_lowest;
  }

  PHYSIO_INLINE T operator()(T x) const {
    const T extremes = (x == highest_ ? for_highest_ : 0) + (x == lowest_ ? for_lowest_ : 0);
    return x == x ? constant_ + slope_ * (x - origin_) + extremes : 0;
  }

 private:
  T highest_, lowest_, origin_, slope_, constant_, for_highest_, for_lowest_;
};

}  // namespace physio_ext::PHYSIO_TARGET
