// The regressors x (problem.h) of one block of steps of a tile.
//
// Each feature has a plane indexed [step × kSequences + sequence], so the work here is vectorised
// in either layout. At a step without evidence every feature is 0, the constant included: such a
// step then has log-density 0 and adds to no moment or gradient, without any further test.
#pragma once

#include <stdexcept>
#include <string>

#include "common/buffer.h"
#include "forward_backward/emissions.h"
#include "svar/problem.h"

namespace physio_ext::PHYSIO_TARGET {

template <class T, int kSequences>
class Features {
  using V = Vec<T>;

 public:
  static constexpr Index kPlane = kBlock * kSequences;
  // Planes lie an odd number of cache lines apart, or they would all compete for the same few sets.
  static constexpr Index kStride = kPlane + 64 / sizeof(T);

  explicit Features(const SvarProblem<T>& problem)
      : y_(problem.y),
        channels_(problem.channels()),
        lags_(problem.lags()),
        window_size_((lags_ + kBlock) * kSequences),
        windows_(channels_ * window_size_),
        planes_(problem.features() * kStride) {}

  const T* plane(Index feature) const { return &planes_[feature * kStride]; }

  void read(const Tile& tile, Index first) {
    for (int d = 0; d < channels_; ++d) read_window(tile, first, d);
    const auto lagged = [&](int p, int d) {
      return &windows_[d * window_size_ + (lags_ - p) * kSequences];
    };
    T* evidence = &planes_[(lags_ + 1) * channels_ * kStride];
    std::fill_n(evidence, kPlane, 1);
    for (int d = 0; d < channels_; ++d) {
      for (int p = 0; p <= lags_; ++p) {
        const T* samples = lagged(p, d);
        for (Index i = 0; i < kPlane; i += kLanes<T>) {
          store(evidence + i, load(samples + i) == load(samples + i) ? load(evidence + i) : V{});
        }
      }
    }
    for (int p = 0; p <= lags_; ++p) {
      for (int d = 0; d < channels_; ++d) {
        T* feature = &planes_[(p * channels_ + d) * kStride];
        const T* samples = lagged(p, d);
        for (Index i = 0; i < kPlane; i += kLanes<T>) {
          const V value =
              p < lags_ ? load(samples + i) - load(samples + i - kSequences) : load(samples + i);
          store(feature + i, load(evidence + i) > 0 ? value : V{});
        }
      }
    }
  }

  // Checks the block just read, while it is in cache, so that y needs no pass of its own.
  void refuse_infinities(const Tile& tile, Index first) const {
    for (int d = 0; d < channels_; ++d) {
      const T* samples = &windows_[d * window_size_ + lags_ * kSequences];
      V largest{};
      for (Index i = 0; i < kPlane; i += kLanes<T>)
        largest = max(max(load(samples + i), -load(samples + i)), largest);
      if (!any_lane(largest == kInfinity<T>)) continue;
      const Index i =
          std::find_if(samples, samples + kPlane, [](T x) { return std::isinf(x); }) - samples;
      throw std::invalid_argument("y[" + std::to_string(tile.sequence[i % kSequences]) + ", " +
                                  std::to_string(first + i / kSequences) +
                                  "] is infinite; mark a missing value with NaN");
    }
  }

  // Adds the gradient of one feature, at a step with evidence, to those of the samples behind it.
  void add_gradient(View<T, 3> grad_y, Index sequence, Index t, int p, int d, T gradient) const {
    grad_y(sequence, t - p, d) += gradient;
    if (p < lags_) grad_y(sequence, t - p - 1, d) -= gradient;
  }

 private:
  // One channel of the block and its lags, NaN outside each sequence.
  void read_window(const Tile& tile, Index first, int channel) {
    constexpr T kMissing = std::numeric_limits<T>::quiet_NaN();
    T* window = &windows_[channel * window_size_];
    const Index start = std::max<Index>(first - lags_, 0), count = first + kBlock - start;
    const Index before = lags_ + kBlock - count;
    const T* starts[kSequences];
    Index sizes[kSequences];
    for (int lane = 0; lane < kSequences; ++lane) {
      starts[lane] = &y_(tile.sequence[lane], start, channel);
      sizes[lane] = tile.steps_within(lane, start, count);
    }
    std::fill_n(window, before * kSequences, kMissing);
    interleave<kSequences>(starts, sizes, y_.stride[1], count, kMissing,
                           window + before * kSequences);
  }

  View<const T, 3> y_;
  int channels_, lags_;
  Index window_size_;
  Buffer<T> windows_, planes_;
};

}  // namespace physio_ext::PHYSIO_TARGET
