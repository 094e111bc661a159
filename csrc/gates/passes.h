// The passes over one sample, forwards and backwards, for host and device.
//
// A Team carries them out: a CPU thread on vectors (sweeps.h), or a CUDA block (cuda.cu). Each of
// its calls is complete before the next begins.
//
//   reduce<axis, second>(sums, seconds, body)   for each index of the axis, over body(cell)'s pairs
//   map(output, body)                           output = body(cell)
//   each(count, body)                           body(i)
//   transform(values, count, function)          values[i] = function(values[i])
//   dots(count, terms, rows, vector, finish)    finish(i, rows[i] · vector)
//   add_weighted(terms, weights, rows, count, to)   to[i] += sum over k of weights[k] rows[k, i]
//
// A cell is an element of the sample, or a vector of them. A body does not know the layout.
#pragma once

#include "common/activations.h"
#include "gates/problem.h"

namespace physio_ext::PHYSIO_TARGET {

enum class Axis { channels, positions };

// What a reduction keeps beside its sum.
enum class Second { nothing, sum, maximum };

template <class V>
struct Pair {
  V first, second;
};

template <Second kSecond, class V>
PHYSIO_INLINE Pair<V> neutral() {
  return {V{}, splat<V>(kSecond == Second::maximum ? -kInfinity<V> : 0)};
}

template <Second kSecond, class V>
PHYSIO_INLINE Pair<V> merge(Pair<V> a, Pair<V> b) {
  return {a.first + b.first,
          kSecond == Second::maximum ? max(a.second, b.second) : a.second + b.second};
}

// Terms are summed in runs of this many, so that the rounding error of a long sum stays small.
constexpr Index kRun = 64;

template <class T>
struct Rows {
  T* data;
  Index stride;
};

// One sample's gradients of the layers' outputs, and of the spatial layer's parameters.
template <class T>
struct LayerGradients {
  template <class Problem>
  PHYSIO_INLINE static Index size(const Problem& problem) {
    return problem.channels() + problem.pools() * problem.units() + 2 * problem.taps() + 1;
  }
  template <class Problem>
  PHYSIO_INLINE LayerGradients(const Problem& problem, T* all, Index b)
      : excited(all + b * size(problem)),
        squeezed(excited + problem.channels()),
        spatial(squeezed + problem.pools() * problem.units()) {}

  T *excited, *squeezed, *spatial;  // [C], [pools,R], [2 W + 1]
};

// A parameter's gradient: to[i,j] = the sum over samples and pools of left[i] × right[j].
template <class T>
struct OuterSum {
  struct Factor {
    const T* data;  // on the left, null stands for 1
    Index sample_stride, pool_stride;
  };
  Factor left, right;
  int pools;
  Index rows, columns;
  T* to;
};

template <class T>
struct OuterSums {
  template <class Problem>
  OuterSums(const Problem& problem, T* all_layers) {
    const LayerGradients<T> layers(problem, all_layers, 0);
    const GateState<T> state = problem.state_of(0);
    const GateParameters<T>& to = problem.gradients;
    const Index c = problem.channels(), r = problem.units(), w = 2 * problem.taps();
    const Index layer = layers.size(problem), sample = problem.state.stride[0];
    const typename OuterSum<T>::Factor squeezed{layers.squeezed, layer, r},
        excited{layers.excited, layer, 0};
    const int pools = problem.pools();
    all[0] = {squeezed, {state.channel_pools, sample, c}, pools, r, c, to.squeeze_weight.data};
    all[1] = {excited, {state.hidden, sample, r}, pools, c, r, to.excite_weight.data};
    all[2] = {{}, squeezed, pools, 1, r, to.squeeze_bias.data};
    all[3] = {{}, excited, pools, 1, c, to.excite_bias.data};
    all[4] = {{}, {layers.spatial, layer, 0}, 1, 1, w, to.spatial_weight.data};
    all[5] = {{}, {layers.spatial + w, layer, 0}, 1, 1, problem.is_cbam(), to.spatial_bias.data};
  }

  OuterSum<T> all[6];
};

// S is the type of the [B,C,L] arrays, and T that of the arithmetic.
template <class T, class S, class Team>
class Passes {
  using V = typename Team::Value;
  using Problem = GatesProblem<T, S>;

 public:
  PHYSIO_INLINE static Index scratch_size(const Problem& problem) {
    const Index by_position = problem.is_cbam() ? 4 * problem.length() + problem.taps() : 0;
    return 3 * problem.channels() + problem.units() + by_position;
  }

  PHYSIO_INLINE Passes(const Problem& problem, const Team& team, Index b, T* scratch)
      : problem_(problem),
        team_(team),
        state_(problem.state_of(b)),
        b_(b),
        next_(min(b + 1, problem.x.size[0] - 1)),
        scratch_(scratch) {}

  PHYSIO_INLINE void forward() const {
    const Rows<const S> x = team_.sample(problem_.x, b_), next_x = team_.sample(problem_.x, next_);
    const Rows<S> output = team_.sample(problem_.output, b_);
    const T *a = state_.channel_gate, *s = state_.position_gate;
    const auto values = [=](auto at) PHYSIO_LAMBDA { return Pair<V>{at.of(x), at.of(x)}; };
    if (!problem_.is_cbam()) {
      team_.template reduce<Axis::channels, Second::nothing>(state_.channel_pools, nullptr, values);
      gate_channels();
      return team_.map(output, [=](auto at) PHYSIO_LAMBDA {
        at.prefetch(next_x);
        return at.of(x) * at.channel(a);
      });
    }
    team_.template reduce<Axis::channels, Second::maximum>(
        state_.channel_pools, state_.channel_pools + channels(), values);
    gate_channels();
    team_.template reduce<Axis::positions, Second::maximum>(
        state_.position_pools, state_.position_pools + length(), [=](auto at) PHYSIO_LAMBDA {
          const V gated = at.of(x) * at.channel(a);
          return Pair<V>{gated, gated};
        });
    gate_positions();
    team_.map(output, [=](auto at) PHYSIO_LAMBDA {
      at.prefetch(next_x);
      return at.of(x) * at.channel(a) * at.position(s);
    });
  }

  PHYSIO_INLINE void backward(LayerGradients<T> layers) const {
    const Rows<const S> x = team_.sample(problem_.x, b_), next_x = team_.sample(problem_.x, next_);
    const Rows<const S> grad = team_.sample(problem_.grad, b_),
                        next_grad = team_.sample(problem_.grad, next_);
    const Rows<S> grad_x = team_.sample(problem_.grad_x, b_);
    const T *a = state_.channel_gate, *s = state_.position_gate;
    // A pool's gradient for each of the values that it came from, and how many tie for a maximum.
    T *channel_mean = by_channel(), *channel_max = channel_mean + channels();
    T* channel_ties = channel_max + channels();
    if (!problem_.is_cbam()) {
      team_.template reduce<Axis::channels, Second::nothing>(
          layers.excited, nullptr,
          [=](auto at) PHYSIO_LAMBDA { return Pair<V>{at.of(grad) * at.of(x), V{}}; });
      differentiate_channels(layers, channel_mean);
      return team_.map(grad_x, [=](auto at) PHYSIO_LAMBDA {
        at.prefetch(next_x);
        at.prefetch(next_grad);
        return at.of(grad) * at.channel(a) + at.channel(channel_mean);
      });
    }
    T *position_mean = by_position(), *position_max = position_mean + length();
    T* position_ties = position_max + length();
    const T *of_channel = state_.channel_pools + channels(),
            *of_position = state_.position_pools + length();
    const V one = splat<V>(1);

    team_.template reduce<Axis::positions, Second::sum>(
        padded() + taps() / 2, position_ties, [=](auto at) PHYSIO_LAMBDA {
          const V gated = at.of(x) * at.channel(a);
          return Pair<V>{at.of(grad) * gated, gated == at.position(of_position) ? one : V{}};
        });
    differentiate_positions(layers, position_mean);
    team_.each(length(), [=](Index t) { position_max[t] /= position_ties[t]; });

    const auto grad_gated = [=](auto at) PHYSIO_LAMBDA {
      const auto largest = at.of(x) * at.channel(a) == at.position(of_position);
      return at.of(grad) * at.position(s) + at.position(position_mean) +
             (largest ? at.position(position_max) : V{});
    };
    team_.template reduce<Axis::channels, Second::sum>(
        layers.excited, channel_ties, [=](auto at) PHYSIO_LAMBDA {
          return Pair<V>{grad_gated(at) * at.of(x), at.of(x) == at.channel(of_channel) ? one : V{}};
        });
    differentiate_channels(layers, channel_mean);
    team_.each(channels(), [=](Index c) { channel_max[c] /= channel_ties[c]; });

    team_.map(grad_x, [=](auto at) PHYSIO_LAMBDA {
      at.prefetch(next_x);
      at.prefetch(next_grad);
      return grad_gated(at) * at.channel(a) + at.channel(channel_mean) +
             (at.of(x) == at.channel(of_channel) ? at.channel(channel_max) : V{});
    });
  }

 private:
  PHYSIO_INLINE Index channels() const { return problem_.channels(); }
  PHYSIO_INLINE Index length() const { return problem_.length(); }
  PHYSIO_INLINE Index units() const { return problem_.units(); }
  PHYSIO_INLINE Index taps() const { return problem_.taps(); }

  // The scratch: [R], [3,C], [3,L], and a row of positions between zeros.
  PHYSIO_INLINE T* by_unit() const { return scratch_; }
  PHYSIO_INLINE T* by_channel() const { return by_unit() + units(); }
  PHYSIO_INLINE T* by_position() const { return by_channel() + 3 * channels(); }
  PHYSIO_INLINE T* padded() const { return by_position() + 3 * length(); }

  PHYSIO_INLINE void fill(T* values, Index count, T value) const {
    team_.each(count, [=](Index i) { values[i] = value; });
  }
  PHYSIO_INLINE void divide(T* values, Index count, T divisor) const {
    team_.transform(values, count, [=](V value) { return value / divisor; });
  }
  PHYSIO_INLINE void squash(T* logits, Index count) const {
    team_.transform(logits, count, [](V logit) { return sigmoid(logit); });
  }
  PHYSIO_INLINE void through_sigmoid(T* gradients, const T* gate, Index count) const {
    team_.each(count, [=](Index i) { gradients[i] *= gate[i] * (1 - gate[i]); });
  }
  PHYSIO_INLINE void clear_padding() const {
    T *before = padded(), *after = before + taps() / 2 + length();
    team_.each(taps() / 2, [=](Index j) { before[j] = after[j] = 0; });
  }

  // The pools arrive as a sum and a maximum.
  PHYSIO_INLINE void gate_channels() const {
    const GateParameters<const T>& weights = problem_.parameters;
    divide(state_.channel_pools, channels(), length());
    T* both = by_unit();
    for (int pool = 0; pool < problem_.pools(); ++pool) {
      T* hidden = state_.hidden + pool * units();
      team_.dots(units(), channels(), {weights.squeeze_weight.data, channels()},
                 state_.channel_pools + pool * channels(), [&](Index r, T sum) {
                   hidden[r] = relu(sum + weights.squeeze_bias.data[r]);
                   both[r] = pool == 0 ? hidden[r] : both[r] + hidden[r];
                 });
    }
    team_.dots(channels(), units(), {weights.excite_weight.data, units()}, both,
               [&](Index c, T sum) {
                 state_.channel_gate[c] = sum + problem_.pools() * weights.excite_bias.data[c];
               });
    squash(state_.channel_gate, channels());
  }

  // From the gate's gradient, in layers.excited, to the pools' [pools,C].
  PHYSIO_INLINE void differentiate_channels(LayerGradients<T> layers, T* pools) const {
    const GateParameters<const T>& weights = problem_.parameters;
    through_sigmoid(layers.excited, state_.channel_gate, channels());
    T* both = by_unit();
    fill(both, units() + problem_.pools() * channels(), 0);  // and the pools, which follow
    team_.add_weighted(channels(), {layers.excited, 1}, {weights.excite_weight.data, units()},
                       units(), both);
    for (int pool = 0; pool < problem_.pools(); ++pool) {
      T *squeezed = layers.squeezed + pool * units(), *hidden = state_.hidden + pool * units();
      team_.each(units(), [=](Index r) { squeezed[r] = through_relu(both[r], hidden[r]); });
      team_.add_weighted(units(), {squeezed, 1}, {weights.squeeze_weight.data, channels()},
                         channels(), pools + pool * channels());
    }
    divide(pools, channels(), length());
  }

  PHYSIO_INLINE void gate_positions() const {
    const GateParameters<const T>& weights = problem_.parameters;
    divide(state_.position_pools, length(), channels());
    fill(state_.position_gate, length(), weights.spatial_bias(0));
    clear_padding();
    for (int pool = 0; pool < 2; ++pool) {
      T *from = state_.position_pools + pool * length(), *to = padded() + taps() / 2;
      team_.each(length(), [=](Index t) { to[t] = from[t]; });
      team_.add_weighted(taps(), {&weights.spatial_weight(0, pool, 0), 1}, {padded(), 1}, length(),
                         state_.position_gate);
    }
    squash(state_.position_gate, length());
  }

  // From the gate's gradient, in padded(), to the pools' [2,L].
  PHYSIO_INLINE void differentiate_positions(LayerGradients<T> layers, T* pools) const {
    T* logits = padded() + taps() / 2;
    const Rows<const T> shifted{padded() + taps() - 1, -1};
    through_sigmoid(logits, state_.position_gate, length());
    clear_padding();
    fill(pools, length(), 1);
    team_.dots(1, length(), {logits, 0}, pools,
               [&](Index, T sum) { layers.spatial[2 * taps()] = sum; });
    fill(pools, 2 * length(), 0);
    for (int pool = 0; pool < 2; ++pool) {
      team_.add_weighted(taps(), {&problem_.parameters.spatial_weight(0, pool, 0), 1}, shifted,
                         length(), pools + pool * length());
      team_.dots(taps(), length(), shifted, state_.position_pools + pool * length(),
                 [&](Index j, T sum) { layers.spatial[pool * taps() + j] = sum; });
    }
    divide(pools, length(), channels());
  }

  const Problem& problem_;
  const Team team_;
  const GateState<T> state_;
  const Index b_, next_;  // the CPU fetches the next sample while it writes this one
  T* const scratch_;
};

}  // namespace physio_ext::PHYSIO_TARGET
