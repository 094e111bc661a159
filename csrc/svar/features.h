// The regressors x (whitening.h) of one block of steps of a tile.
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
    for (Index i = 0; i < kPlane; i += kLanes<T>) {
      const auto lagged = [&](int p, int d) PHYSIO_LAMBDA {
        return load(&windows_[d * window_size_ + (lags_ - p) * kSequences + i]);
      };
      auto evidence = V{} == 0;
      for (int d = 0; d < channels_; ++d) {
        for (int p = 0; p <= lags_; ++p) evidence &= lagged(p, d) == lagged(p, d);
      }
      T* feature = &planes_[i];
      for (int p = 0; p <= lags_; ++p) {
        for (int d = 0; d < channels_; ++d, feature += kStride) {
          const V value = p < lags_ ? lagged(p, d) - lagged(p + 1, d) : lagged(p, d);
          store(feature, evidence ? value : V{});
        }
      }
      store(feature, evidence ? splat<V>(1) : V{});
    }
  }

  // Adds the gradient of one feature, at a step with evidence, to those of the samples behind it.
  void add_gradient(View<T, 3> grad_y, Index sequence, Index t, int p, int d, T gradient) const {
    grad_y(sequence, t - p, d) += gradient;
    if (p < lags_) grad_y(sequence, t - p - 1, d) -= gradient;
  }

 private:
  // One channel of the block and its lags, NaN outside each sequence. Infinities are refused here,
  // while the values are in cache, and not in a pass of their own.
  void read_window(const Tile& tile, Index first, int channel) {
    T* window = &windows_[channel * window_size_];
    std::fill_n(window, window_size_, std::numeric_limits<T>::quiet_NaN());
    const Index start = first - lags_, stride = y_.stride[1];
    for (int lane = 0; lane < tile.size; ++lane) {
      const T* samples = &y_(tile.sequence[lane], 0, channel);
      const Index stop = std::min(first + kBlock, tile.length[lane]);
      for (Index t = std::max<Index>(start, 0); t < stop; ++t) {
        const T sample = samples[t * stride];
        if (std::abs(sample) == kInfinity<T>) refuse(tile.sequence[lane], t);
        window[(t - start) * kSequences + lane] = sample;
      }
    }
  }

  [[noreturn]] static void refuse(Index sequence, Index t) {
    throw std::invalid_argument("y[" + std::to_string(sequence) + ", " + std::to_string(t) +
                                "] is infinite; mark a missing value with NaN");
  }

  View<const T, 3> y_;
  int channels_, lags_;
  Index window_size_;
  Buffer<T> windows_, planes_;
};

}  // namespace physio_ext::PHYSIO_TARGET
