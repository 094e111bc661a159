// Segment statistics (problem.h), forwards and backwards.
//
// Samples are summed in T, as deviations from a value near their mean, and combined in double.
// A long segment lies along the lanes and goes chunk by chunk, each around the mean of those
// before, so memory is read once. Short segments lie one in each lane. A job is a run of whole
// series. The backward pass measures the segments again, since it has to read them anyway.
#include "common/buffer.h"
#include "common/interleave.h"
#include "common/threads.h"
#include "segment_stats/series.h"

namespace physio_ext {
namespace PHYSIO_TARGET {
namespace {

constexpr Index kLongestShort = 128;
constexpr Index kChunk = 4096;  // samples
constexpr Index kSamplesPerJob = 16384;

// Sums for each lane.
template <class T>
struct Tally {
  using V = Vec<T>;
  V count{}, sum{}, squares{};
  V highest = splat<V>(-kInfinity<T>), lowest = splat<V>(kInfinity<T>);

  template <bool kGaps>
  PHYSIO_INLINE void add(V x, V origin) {
    V deviation = x - origin;
    if constexpr (kGaps) {
      deviation = x == x ? deviation : V{};
      count += x == x ? splat<V>(1) : V{};
    }
    sum += deviation;
    squares += deviation * deviation;
    highest = max(x, highest);
    lowest = min(x, lowest);
  }

  PHYSIO_INLINE void merge(const Tally& other) {
    count += other.count;
    sum += other.sum;
    squares += other.squares;
    highest = max(other.highest, highest);
    lowest = min(other.lowest, lowest);
  }

  // Three tallies take the vectors in turn, to hide the latency of addition.
  template <bool kGaps, bool kStreaming>
  PHYSIO_INLINE static Tally of(const T* values, Index vectors, V origin) {
    Tally turns[3];
    Index i = 0;
    for (; i + 6 <= vectors; i += 6) {
      PHYSIO_UNROLL
      for (int j = 0; j < 6; ++j) {
        const T* next = values + (i + j) * kLanes<T>;
        // The processor's own prefetching starts anew at each page.
        if (kStreaming && j * sizeof(V) % 64 == 0)
          __builtin_prefetch(next + 4096 / sizeof(T), 0, 3);
        turns[j % 3].template add<kGaps>(load(next), origin);
      }
    }
    for (; i < vectors; ++i) turns[0].template add<kGaps>(load(values + i * kLanes<T>), origin);
    if (vectors >= 6) {
      turns[1].merge(turns[2]);
      turns[0].merge(turns[1]);
    }
    if (!kGaps) turns[0].count = splat<V>(vectors);
    return turns[0];
  }

  // Gaps are rare, so they are looked for only once one has spoilt a sum.
  template <bool kStreaming = false>
  PHYSIO_INLINE static Tally around(const T* values, Index vectors, V origin) {
    const Tally hoped = of<false, kStreaming>(values, vectors, origin);
    return any_lane(hoped.sum != hoped.sum) ? of<true, false>(values, vectors, origin) : hoped;
  }

  // Each lane's mean, near enough to be an origin, and exactly its value if it is constant.
  PHYSIO_INLINE static V centre(const T* values, Index vectors) {
    const Tally rough = around(values, vectors, V{});
    return rough.count > 0 ? min(max(rough.sum / rough.count, rough.lowest), rough.highest) : V{};
  }
};

template <class T>
class Worker {
  using V = Vec<T>;
  static constexpr T kMissing = std::numeric_limits<T>::quiet_NaN();

 public:
  Worker(const SegmentProblem<T>& problem, Index series_per_job)
      : problem_(problem),
        length_(problem.segment_length),
        per_series_(problem.x.size[1] / length_),
        series_per_job_(series_per_job) {
    const Index room = round_up<Index>(series_per_job * per_series_, kLanes<T>);
    storage_.reserve((kStatistics + 1) * room + (problem.grad_x ? kStatistics * per_series_ : 0));
    copy_.reserve(kChunk + kLanes<T>);
    for (int kind = 0; kind < kStatistics; ++kind) {
      segments_.statistic[kind] = &storage_[kind * room];
      gradients_.statistic[kind] = &storage_[(kStatistics + 1) * room + kind * per_series_];
    }
    segments_.count = &storage_[kStatistics * room];
  }

  void operator()(Index job) {
    const Index first = job * series_per_job_;
    const Index count = std::min(series_per_job_, problem_.x.size[0] - first);
    length_ <= kLongestShort ? measure_short(first, count) : measure_long(first, count);
    for (int kind = 0; kind < kStatistics && !problem_.grad_x; ++kind) {
      std::copy_n(segments_.statistic[kind], count * per_series_,
                  problem_.outputs.of_segments[kind] + first * per_series_);
    }
    for (Index r = first; r < first + count; ++r) {
      const Segments series = segments_.slice((r - first) * per_series_, per_series_);
      if (!problem_.grad_x) {
        write_series(series, r, problem_.outputs);
        continue;
      }
      gather_gradients(series, r, problem_.outputs, gradients_);
      for (Index m = 0; m < per_series_; ++m) spread_gradient(series, r, m);
    }
  }

 private:
  // D is double or a vector of doubles; `put(array, value)` stores one.
  template <class D, class Put>
  PHYSIO_INLINE void finish(D count, D mean, D sd, D highest, D lowest, Put put) const {
    const D missing = splat<D>(kMissing);
    put(segments_.count, count);
    put(segments_.statistic[kSd], count > 0 ? sd : missing);
    put(segments_.statistic[kMax], count > 0 ? highest : missing);
    put(segments_.statistic[kMean], count > 0 ? mean : missing);
    put(segments_.statistic[kMin], count > 0 ? lowest : missing);
  }

  void measure_short(Index first, Index count) {
    const Index total = count * per_series_;
    const Index length = length_, step = length * problem_.x.stride[1];
    Index sizes[kLanes<T>];
    std::fill_n(sizes, kLanes<T>, length);
    const T* next = &problem_.x(first, 0);
    for (Index done = 0, left_in_series = per_series_; done < total; done += kLanes<T>) {
      const T* starts[kLanes<T>];
      PHYSIO_UNROLL
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        starts[lane] = next;
        if (--left_in_series > 0) {
          next += step;
        } else if (done + lane + 1 < total) {
          next += problem_.x.stride[0] - (per_series_ - 1) * step;
          left_in_series = per_series_;
        }  // else the spare lanes repeat the last segment
      }
      interleave<kLanes<T>>(starts, sizes, problem_.x.stride[1], length, T{}, copy_.data());
      const V origin = Tally<T>::centre(copy_.data(), length);
      const Tally<T> tally = Tally<T>::around(copy_.data(), length, origin);
      // The origin is so near the mean that T is enough for what is left.
      const V share = 1 / tally.count, offset = tally.sum * share;
      const V sd = square_root(relu(tally.squares * share - offset * offset));
      PHYSIO_UNROLL
      for (int lane = 0; lane < kLanes<T>; lane += kLanes<double>) {
        const auto wide = [&](V vector) PHYSIO_LAMBDA {
          T values[kLanes<T>];
          store(values, vector);
          return load_as<double>(values + lane);
        };
        finish(wide(tally.count), wide(origin) + wide(offset), wide(sd), wide(tally.highest),
               wide(tally.lowest), [&](double* array, Vec<double> value) PHYSIO_LAMBDA {
                 store(array + done + lane, value);
               });
      }
    }
  }

  void measure_long(Index first, Index count) {
    for (Index segment = 0; segment < count * per_series_; ++segment) {
      const T* samples =
          &problem_.x(first + segment / per_series_, segment % per_series_ * length_);
      double seen = 0, mean = 0, squared_deviations = 0;
      V highest = Tally<T>{}.highest, lowest = Tally<T>{}.lowest;
      for (Index done = 0, size; done < length_; done += size) {
        // The first chunk is read twice, to find an origin, so it is kept small.
        size = std::min(seen > 0 ? kChunk : kLongestShort, length_ - done);
        if (size > kLanes<T>) size -= size % kLanes<T>;
        const T* values = contiguous(samples + done * problem_.x.stride[1], size);
        const Index vectors = divide_up<Index>(size, kLanes<T>);
        const T origin = seen > 0 ? T(mean) : pooled_centre(values, vectors);
        const Tally<T> tally = Tally<T>::template around<true>(values, vectors, splat<V>(origin));
        highest = max(tally.highest, highest);
        lowest = min(tally.lowest, lowest);

        const double more = sum_of_lanes(tally.count), sum = sum_of_lanes(tally.sum);
        if (more == 0) continue;
        const double step = origin - mean + sum / more, share = more / (seen + more);
        squared_deviations +=
            sum_of_lanes(tally.squares) - sum * sum / more + step * step * seen * share;
        mean += step * share;
        seen += more;
      }
      finish<double>(seen, mean, square_root(relu(squared_deviations / seen)),
                     largest_lane(highest), -largest_lane(-lowest),
                     [&](double* array, double value) { array[segment] = value; });
    }
  }

  static T pooled_centre(const T* values, Index vectors) {
    const Tally<T> rough = Tally<T>::around(values, vectors, V{});
    const T mean = sum_of_lanes(rough.sum) / sum_of_lanes(rough.count);
    return min(max(mean, -largest_lane(-rough.lowest)), largest_lane(rough.highest));
  }

  // The samples as whole vectors: in place if they are, and else copied and padded with NaN.
  const T* contiguous(const T* samples, Index size) {
    const Index stride = problem_.x.stride[1];
    if (stride == 1 && size % kLanes<T> == 0) return samples;
    interleave<1>(&samples, &size, stride, round_up<Index>(size, kLanes<T>), kMissing,
                  copy_.data());
    return copy_.data();
  }

  void spread_gradient(Segments series, Index r, Index m) const {
    const T highest = series.statistic[kMax][m], lowest = series.statistic[kMin][m];
    const T* x = &problem_.x(r, m * length_);
    T* __restrict out = &problem_.grad_x(r, m * length_);
    const Index length = length_;
    interleave<1>(&x, &length, problem_.x.stride[1], length, T{}, out);

    Bits<T> at_highest = 0, at_lowest = 0;
    for (Index i = 0; i < length; ++i) {
      at_highest += out[i] == highest;
      at_lowest += out[i] == lowest;
    }
    const SampleGradient<T> gradient(series, gradients_, m, at_highest, at_lowest);
    for (Index i = 0; i < length; ++i) out[i] = gradient(out[i]);
  }

  const SegmentProblem<T>& problem_;
  const Index length_, per_series_, series_per_job_;
  Buffer<double> storage_;
  Buffer<T> copy_;
  Segments segments_{}, gradients_{};  // of a job's series; of one series
};

}  // namespace
}  // namespace PHYSIO_TARGET

template <Isa, class T>
void segment_stats(const SegmentProblem<T>& problem) {
  using namespace PHYSIO_TARGET;
  // A segment's bookkeeping costs as much as some 16 samples.
  const Index work = problem.x.size[1] + 16 * (problem.x.size[1] / problem.segment_length);
  const Index series = problem.x.size[0], per_job = divide_up(kSamplesPerJob, work);
  parallel_for(divide_up(series, per_job), problem.threads,
               [&] { return Worker<T>(problem, per_job); });
}

template void segment_stats<PHYSIO_TARGET::kIsa>(const SegmentProblem<float>&);
template void segment_stats<PHYSIO_TARGET::kIsa>(const SegmentProblem<double>&);

}  // namespace physio_ext
