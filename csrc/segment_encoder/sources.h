// Where a stage's activations come from, and where their gradients go.
//
// `fill` writes a block of activations [time, channel]. `absorb` takes the gradient of the start of
// that same block, and adds to `sums`: the gradients of gain [taps,C] and then of shift [C].
#pragma once

#include "common/interleave.h"
#include "segment_encoder/pooling.h"
#include "segment_encoder/problem.h"
#include "segment_encoder/products.h"

namespace physio_ext::PHYSIO_TARGET {

// A value for each segment of a tile; 0 in the lanes past the last segment.
template <class T, class Value>
Vec<T> for_segments(Index tile, Index segments, Value value) {
  T values[kLanes<T>] = {};
  const Index first = tile * kLanes<T>;
  for (Index n = first; n < std::min(first + kLanes<T>, segments); ++n)
    values[n - first] = value(n);
  return load(values);
}

// The first layer, computed from the samples.
template <class T>
class SampleSource {
  using V = Vec<T>;

 public:
  static Index length_of(const StageProblem<T>& problem) {
    return convolved_length(problem.samples.size[1], problem.gain.size[1], problem.source_stride) /
           2;
  }
  static int channels_of(const StageProblem<T>& problem) { return problem.gain.size[0]; }

  SampleSource(const StageProblem<T>& problem, Index most_positions)
      : problem_(problem),
        channels_(channels_of(problem)),
        taps_(problem.gain.size[1]),
        stride_(problem.source_stride),
        weights_(taps_ * channels_),
        samples_((2 * most_positions + kTogether) * stride_ + taps_),
        z_((2 * most_positions + kTogether) * channels_) {
    for (int i = 0; i < taps_ * channels_; ++i)
      weights_[i] = problem.gain(i % channels_, i / channels_);
  }

  void fill(Index tile, Index first, int count, V* activations) {
    read_samples(tile, 2 * first * stride_, (2 * count - 1) * stride_ + taps_);
    const Index channels = channels_;
    convolve(2 * count, samples_.data(), stride_, taps_, weights_.data(), channels, z_.data(),
             channels);
    for (Index c = 0; c < channels; ++c) {
      const T shift = problem_.shift(c);
      const V* z = &z_[c];
      for (Index t = 0; t < count; ++t, z += 2 * channels) {
        const V a = z[0], b = z[channels];
        activations[t * channels + c] = relu((second_wins(a, b) ? b : a) + shift);
      }
    }
  }

  void absorb(Index, Index, int count, const V* activations, const V* gradient, V* sums) {
    const Index channels = channels_;
    for (Index c = 0; c < channels; ++c) {
      V total{};
      V* z = &z_[c];  // becomes its own gradient
      for (Index i = c; i < count * channels; i += channels, z += 2 * channels) {
        const V passed = activations[i] > 0 ? gradient[i] : V{};
        const auto second = z[channels] > z[0];
        z[0] = second ? V{} : passed;
        z[channels] = second ? passed : V{};
        total += passed;
      }
      sums[taps_ * channels + c] += total;
    }
    correlate(2 * count, samples_.data(), stride_, taps_, z_.data(), channels, sums);
  }

 private:
  void read_samples(Index tile, Index first, Index count) {
    const T* starts[kLanes<T>];
    Index sizes[kLanes<T>];
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      // Spare lanes repeat the last segment, so that the copy stays vectorised.
      starts[lane] =
          &problem_.samples(std::min(tile * kLanes<T> + lane, problem_.segments - 1), first);
      sizes[lane] = count;
    }
    V* samples = samples_.data();
    interleave<kLanes<T>>(starts, sizes, problem_.samples.stride[1], count, T{},
                          reinterpret_cast<T*>(samples));
    const V fill =
        problem_.fill ? for_segments<T>(tile, problem_.segments, problem_.fill) : splat<V>(NAN);
    const T origin = problem_.origin ? problem_.origin(0) : 0;
    for (Index i = 0; i < count; ++i)
      samples[i] = (samples[i] == samples[i] ? samples[i] : fill) - origin;
  }

  const StageProblem<T>& problem_;
  const int channels_, taps_, stride_;
  Buffer<T> weights_;  // [taps,C]
  Buffer<V> samples_, z_;
};

// What the stage before left.
template <class T>
class StoredSource {
  using V = Vec<T>;

 public:
  static Index length_of(const StageProblem<T>& problem) { return problem.stored.size[1]; }
  static int channels_of(const StageProblem<T>& problem) { return problem.stored.size[2]; }

  StoredSource(const StageProblem<T>& problem, Index)
      : problem_(problem), channels_(channels_of(problem)) {}

  void fill(Index tile, Index first, int count, V* activations) const {
    const T* stored = &problem_.stored(tile, first, 0, 0);
    const Index channels = channels_, size = count * channels;
    if (!problem_.gain) {
      for (Index i = 0; i < size; ++i) activations[i] = load(stored + i * kLanes<T>);
      return;
    }
    for (Index c = 0; c < channels; ++c) {
      const T gain = problem_.gain(c, 0), shift = problem_.shift(c), origin = origin_of(c);
      for (Index i = c; i < size; i += channels) {
        activations[i] = relu((load(stored + i * kLanes<T>) - origin) * gain + shift);
        __builtin_prefetch(stored + (i + size) * kLanes<T>, 0, 2);  // the next block
      }
    }
  }

  void absorb(Index tile, Index first, int count, const V* activations, const V* gradient,
              V* sums) const {
    const T* stored = &problem_.stored(tile, first, 0, 0);
    T* grad_stored = &problem_.grad_stored(tile, first, 0, 0);
    const Index channels = channels_, size = count * channels;
    if (!problem_.gain) {
      for (Index i = 0; i < size; ++i) store(grad_stored + i * kLanes<T>, gradient[i]);
      return;
    }
    for (Index c = 0; c < channels; ++c) {
      const T gain = problem_.gain(c, 0), origin = origin_of(c);
      V grad_gain{}, grad_shift{};
      for (Index i = c; i < size; i += channels) {
        const V passed = activations[i] > 0 ? gradient[i] : V{};
        store(grad_stored + i * kLanes<T>, passed * gain);
        grad_gain += passed * (load(stored + i * kLanes<T>) - origin);
        grad_shift += passed;
      }
      sums[c] += grad_gain;
      sums[channels + c] += grad_shift;
    }
  }

 private:
  T origin_of(Index channel) const { return problem_.origin ? problem_.origin(channel) : 0; }

  const StageProblem<T>& problem_;
  const int channels_;
};

}  // namespace physio_ext::PHYSIO_TARGET
