// The mean and covariance of a convolution's windows (problem.h), in double.
//
// products[i,j] = sum over positions t of x[t × stride + i] x[t × stride + j]. Moving both taps on
// by one stride only drops the first term and adds one at the end. So just the first `stride` rows
// take a pass over the samples, and the others follow from each segment's two ends.
#include "common/threads.h"
#include "segment_encoder/problem.h"
#include "segment_encoder/products.h"

namespace physio_ext {
namespace PHYSIO_TARGET {
namespace {

using V = Vec<double>;

template <class T>
class WindowSums {
 public:
  explicit WindowSums(const WindowProblem<T>& problem)
      : problem_(problem),
        taps_(problem.mean.size[0]),
        stride_(problem.stride),
        positions_(convolved_length(problem.samples.size[1], taps_, stride_)),
        phase_size_(positions_ + taps_ + kLanes<double>),
        phases_(stride_ * phase_size_) {}

  static double sample(const WindowProblem<T>& problem, Index n, Index i) {
    const T x = problem.samples(n, i);
    return x != x && problem.fill ? problem.fill(n) : x;
  }

  // Adds to sums [taps, taps + 1], whose last column sums the samples themselves. Rows from
  // `stride` on receive only their difference from the row one stride up.
  void add(Index n, double* sums) {
    read(n);
    for (int i = 0; i < taps_; ++i) {
      double* row = sums + i * (taps_ + 1);
      if (i < stride_) {
        add_row(i, row);
        continue;
      }
      const double last = tap(i)[positions_ - 1], first = tap(i)[-1];
      for (int j = i; j < taps_; ++j) row[j] += last * tap(j)[positions_ - 1] - first * tap(j)[-1];
      row[taps_] += last - first;
    }
  }

 private:
  // The samples that a tap meets, one for each position.
  const double* tap(int i) const { return taps_at_[i]; }

  // Less the first sample of all, so that an offset costs no precision.
  void read(Index n) {
    const double origin = sample(problem_, 0, 0);
    const T fill = problem_.fill ? problem_.fill(n) : std::numeric_limits<T>::quiet_NaN();
    const Index used = (positions_ - 1) * stride_ + taps_,
                step = stride_ * problem_.samples.stride[1];
    for (Index phase = 0; phase < stride_; ++phase) {
      const T* from = &problem_.samples(n, phase);
      double* to = &phases_[phase * phase_size_];
      const Index count = divide_up<Index>(used - phase, stride_);
      Index i = 0;
      for (; step == 1 && i + kLanes<double> <= count; i += kLanes<double>) {
        const V x = load_as<double>(from + i);
        store(to + i, (x == x ? x : splat<V>(fill)) - origin);
      }
      for (; i < count; ++i)
        to[i] = (from[i * step] == from[i * step] ? from[i * step] : fill) - origin;
    }
  }

  void add_row(int i, double* row) const {
    const Index whole = positions_ / kLanes<double> * kLanes<double>;
    const double* left = tap(i);
    for_register_blocks<10>(taps_ - i, [&](int first, auto size) PHYSIO_LAMBDA {
      constexpr int kSize = decltype(size)::value;
      const double* const* right = &taps_at_[i + first];
      V products[kSize] = {}, sum{};
      for (Index t = 0; t < whole; t += kLanes<double>) {
        const V x = load(left + t);
        sum += x;
        PHYSIO_UNROLL
        for (int j = 0; j < kSize; ++j) products[j] += x * load(right[j] + t);
      }
      PHYSIO_UNROLL
      for (int j = 0; j < kSize; ++j) row[i + first + j] += sum_of_lanes(products[j]);
      if (first == 0) row[taps_] += sum_of_lanes(sum);
    });
    for (Index t = whole; t < positions_; ++t) {
      for (int j = i; j < taps_; ++j) row[j] += left[t] * tap(j)[t];
      row[taps_] += left[t];
    }
  }

  std::vector<const double*> locate_taps() const {
    std::vector<const double*> starts(taps_);
    for (int i = 0; i < taps_; ++i) starts[i] = &phases_[i % stride_ * phase_size_ + i / stride_];
    return starts;
  }

  const WindowProblem<T>& problem_;
  const int taps_, stride_;
  const Index positions_, phase_size_;
  Buffer<double> phases_;  // the samples, by their remainder of the stride
  const std::vector<const double*> taps_at_ = locate_taps();
};

}  // namespace
}  // namespace PHYSIO_TARGET

template <Isa, class T>
void window_moments(const WindowProblem<T>& problem) {
  using Sums = PHYSIO_TARGET::WindowSums<T>;
  const Index segments = problem.samples.size[0], taps = problem.mean.size[0],
              stride = problem.stride;
  const Index shards = std::min(segments, kMostShards), width = taps + 1;
  ShardSums sums(shards, taps * width);
  parallel_for(shards, problem.threads, [&] {
    return [&, worker = Sums(problem)](Index shard) mutable {
      for (Index n = segments * shard / shards; n < segments * (shard + 1) / shards; ++n)
        worker.add(n, sums.shard(shard));
    };
  });
  std::vector<double> total(taps * width);
  sums.write_total(total.data());
  for (Index i = stride; i < taps; ++i) {
    for (Index j = i; j < taps; ++j)
      total[i * width + j] += total[(i - stride) * width + j - stride];
    total[i * width + taps] += total[(i - stride) * width + taps];
  }

  const double count = segments * convolved_length(problem.samples.size[1], taps, stride);
  const auto mean = [&](Index i) { return total[i * width + taps] / count; };
  for (Index i = 0; i < taps; ++i) {
    problem.mean(i) = mean(i) + Sums::sample(problem, 0, 0);
    for (Index j = i; j < taps; ++j) {
      problem.covariance(i, j) = problem.covariance(j, i) =
          total[i * width + j] / count - mean(i) * mean(j);
    }
  }
}

template void window_moments<PHYSIO_TARGET::kIsa>(const WindowProblem<float>&);
template void window_moments<PHYSIO_TARGET::kIsa>(const WindowProblem<double>&);

}  // namespace physio_ext
