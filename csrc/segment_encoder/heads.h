// What a stage does with its activations, for one tile of segments: convolve and pool, or sum.
//
// `backward` adds to `sums`: first the source's gradients (sources.h), then the weight's
// [taps,C,O].
#pragma once

#include "segment_encoder/sources.h"

namespace physio_ext::PHYSIO_TARGET {

// The sizes of a stage, and its weights in the order that the products read them.
template <class T, class Source>
struct StagePlan {
  explicit StagePlan(const StageProblem<T>& problem)
      : length(Source::length_of(problem)),
        channels(Source::channels_of(problem)),
        outputs(problem.weight.size[0]),
        taps(problem.weight.size[2]),
        stride(problem.stride),
        positions(problem.weight ? convolved_length(length, taps, stride) : length),
        reach(divide_up(taps, stride)),
        source_sums(problem.gain ? (problem.gain.size[1] + 1) * channels : 0),
        weights(Index{taps} * channels * outputs),
        reversed(problem.backward ? Index{stride} * reach * outputs * channels : 0) {
    for (int o = 0; o < outputs; ++o) {
      for (int c = 0; c < channels; ++c) {
        for (Index j = 0; j < taps; ++j) {
          const T weight = weights[(j * channels + c) * outputs + o] = problem.weight(o, c, j);
          const Index row = j % stride * reach + reach - 1 - j / stride;
          if (problem.backward) reversed[(row * outputs + o) * channels + c] = weight;
        }
      }
    }
  }

  const Index length;  // of the activations
  const int channels, outputs, taps, stride;
  const Index positions;  // of z
  const int reach;        // how many positions of z one activation can affect
  const Index source_sums;
  Buffer<T> weights;   // [taps,C,O]
  Buffer<T> reversed;  // [stride,reach,O,C]: for the activations at each remainder of the stride
};

template <class T, class Source>
class SumHead {
  using V = Vec<T>;

 public:
  SumHead(const StageProblem<T>& problem, const StagePlan<T, Source>& plan)
      : problem_(problem),
        plan_(plan),
        most_(std::min<Index>(kPositions, plan.length)),
        source_(problem, most_),
        activations_(most_ * plan.channels),
        gradient_(most_ * plan.channels),
        totals_(plan.channels) {}

  void forward(Index tile, double*) {
    const int channels = plan_.channels;
    totals_.clear();
    for_blocks(tile, [&](Index, int count) {
      for (int c = 0; c < channels; ++c) {
        V total{};
        for (int t = 0; t < count; ++t) total += activations_[t * channels + c];
        totals_[c] += total;
      }
    });
    for (Index lane = 0, n = tile * kLanes<T>; lane < kLanes<T> && n < problem_.segments;
         ++lane, ++n) {
      for (int c = 0; c < channels; ++c) problem_.sums(n, c) = totals_[c][lane];
    }
  }

  void backward(Index tile, V* sums) {
    for (int c = 0; c < plan_.channels; ++c) {
      const V each = for_segments<T>(tile, problem_.segments,
                                     [&](Index n) { return problem_.grad_sums(n, c); });
      for (int t = 0; t < most_; ++t) gradient_[t * plan_.channels + c] = each;
    }
    for_blocks(tile, [&](Index first, int count) {
      source_.absorb(tile, first, count, activations_.data(), gradient_.data(), sums);
    });
  }

 private:
  template <class Visit>
  void for_blocks(Index tile, Visit visit) {
    for (Index first = 0; first < plan_.length; first += most_) {
      const int count = std::min(most_, plan_.length - first);
      source_.fill(tile, first, count, activations_.data());
      visit(first, count);
    }
  }

  const StageProblem<T>& problem_;
  const StagePlan<T, Source>& plan_;
  const Index most_;
  Source source_;
  Buffer<V> activations_, gradient_, totals_;
};

template <class T, class Source>
class ConvolutionHead {
  using V = Vec<T>;

 public:
  ConvolutionHead(const StageProblem<T>& problem, const StagePlan<T, Source>& plan)
      : problem_(problem),
        plan_(plan),
        most_(std::min<Index>(kPositions, plan.length) + kTogether),
        source_(problem, most_ * plan.stride + plan.taps),
        activations_((most_ * plan.stride + plan.taps) * plan.channels),
        gradient_(problem.backward ? most_ * plan.stride * plan.channels : 0),
        rows_((plan.reach + most_) * plan.outputs),
        z_(&rows_[(plan.reach - 1) * plan.outputs]) {}

  // Adds the sums of z and of its square to `moments` [2,O].
  void forward(Index tile, double* moments) {
    const Index outputs = plan_.outputs;
    for (Index first = 0; first < plan_.positions; first += kPositions) {
      const int count = std::min<Index>(kPositions, plan_.positions - first);
      compute_z(tile, first, count, (count - 1) * plan_.stride + plan_.taps);
      if (problem_.moments) add_moments(tile, count, moments);
      T* pooled = &problem_.pooled(tile, first / 2, 0, 0);
      for (Index o = 0; o < outputs; ++o) {
        const T direction = sign(problem_.direction(o));
        for (Index pair = 0; pair < count / 2; ++pair) {
          const V a = z_[2 * pair * outputs + o], b = z_[(2 * pair + 1) * outputs + o];
          store(pooled + (pair * outputs + o) * kLanes<T>,
                second_wins(direction * a, direction * b) ? b : a);
        }
      }
    }
  }

  void backward(Index tile, V* sums) {
    const Index channels = plan_.channels, outputs = plan_.outputs, stride = plan_.stride;
    const Index earlier = z_ - rows_.data();
    std::fill_n(rows_.data(), earlier, V{});
    // On past the last position of z, until every activation has its gradient.
    const Index rows = divide_up(plan_.length, stride);
    for (Index first = 0; first < rows; first += kPositions) {
      const int count = std::min<Index>(kPositions, rows - first);
      const int present = std::clamp<Index>(plan_.positions - first, 0, count);
      const Index left = plan_.length - first * stride;
      compute_z(tile, first, present,
                std::min(left, (count - 1) * stride + std::max<Index>(plan_.taps, stride)));
      turn_z_into_gradient(tile, first, present);
      std::fill(z_ + present * outputs, z_ + count * outputs, V{});

      correlate(present, activations_.data(), stride * channels, plan_.taps * channels, z_, outputs,
                sums + plan_.source_sums);
      for (Index phase = 0; phase < stride; ++phase) {
        const Index unused = plan_.reach - divide_up(plan_.taps - phase, stride);
        convolve(count, &rows_[unused * outputs], outputs, (plan_.reach - unused) * outputs,
                 &plan_.reversed[(phase * plan_.reach + unused) * outputs * channels], channels,
                 &gradient_[phase * channels], stride * channels);
      }
      source_.absorb(tile, first * stride, std::min(left, count * stride), activations_.data(),
                     gradient_.data(), sums);
      std::copy_n(&rows_[count * outputs], earlier, rows_.data());
    }
  }

 private:
  void compute_z(Index tile, Index first, int count, int activations) {
    source_.fill(tile, first * plan_.stride, activations, activations_.data());
    convolve(count, activations_.data(), plan_.stride * plan_.channels, plan_.taps * plan_.channels,
             plan_.weights.data(), plan_.outputs, z_, plan_.outputs);
  }

  V real_lanes(Index tile) const {
    return for_segments<T>(tile, problem_.segments, [](Index) { return 1; });
  }

  // Squares are taken around a value of the block, so that an offset costs no precision.
  void add_moments(Index tile, int count, double* moments) const {
    const Index outputs = plan_.outputs;
    const auto real = real_lanes(tile) > 0;
    for (Index o = 0; o < outputs; ++o) {
      const V origin = z_[o];
      V sum{}, squares{};
      for (Index t = 1; t < count; ++t) {
        const V deviation = z_[t * outputs + o] - origin;
        sum += deviation;
        squares += deviation * deviation;
      }
      T parts[3][kLanes<T>];
      store(parts[0], real ? origin : V{});
      store(parts[1], real ? sum : V{});
      store(parts[2], real ? squares : V{});
      Vec<double> first{}, second{};
      for (int lane = 0; lane < kLanes<T>; lane += kLanes<double>) {
        const Vec<double> centre = load_as<double>(parts[0] + lane),
                          rest = load_as<double>(parts[1] + lane);
        const Vec<double> whole = double(count) * centre + rest;
        first += whole;
        second += centre * (whole + rest) + load_as<double>(parts[2] + lane);
      }
      moments[o] += sum_of_lanes(first);
      moments[outputs + o] += sum_of_lanes(second);
    }
  }

  // Every z moves the mean and the variance, and the winner of each pair moves `pooled`.
  void turn_z_into_gradient(Index tile, Index first, int count) {
    const Index outputs = plan_.outputs, ahead = kPositions / 2 * outputs * kLanes<T>;
    const V share = real_lanes(tile) / T(problem_.segments * plan_.positions);
    const T* grad_pooled = &problem_.grad_pooled(tile, first / 2, 0, 0);
    for (Index o = 0; o < outputs; ++o) {
      const bool normalised = bool(problem_.grad_moments);
      const T direction = sign(problem_.direction(o)),
              mean = normalised ? problem_.moments(0, o) : 0;
      const V constant = normalised ? share * problem_.grad_moments(0, o) : V{};
      const V slope = normalised ? 2 * share * problem_.grad_moments(1, o) : V{};
      V* z = z_ + o;
      for (Index pair = 0; pair < count / 2; ++pair, z += 2 * outputs) {
        const V a = z[0], b = z[outputs];
        const T* from = grad_pooled + (pair * outputs + o) * kLanes<T>;
        const V gradient = load(from);
        __builtin_prefetch(from + ahead, 0, 2);
        const auto second = direction * b > direction * a;
        z[0] = constant + slope * (a - mean) + (second ? V{} : gradient);
        z[outputs] = constant + slope * (b - mean) + (second ? gradient : V{});
      }
      if (count % 2) z[0] = constant + slope * (z[0] - mean);
    }
  }

  const StageProblem<T>& problem_;
  const StagePlan<T, Source>& plan_;
  const Index most_;  // positions in a block, with room to round up
  Source source_;
  Buffer<V> activations_, gradient_;
  Buffer<V> rows_;  // backwards, the last rows of the block before; then z_
  V* z_;            // a block of z [time,O], or of its gradient
};

}  // namespace physio_ext::PHYSIO_TARGET
