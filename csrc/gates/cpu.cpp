// Squeeze-and-excitation and CBAM. A job is a run of samples, each of which is pooled, gated and
// scaled while it is in cache. Sums are in T.
//
// The backward pass leaves each sample's gradients of the layers' outputs, and a second round of
// jobs sums them over the batch, in order, into the parameters' gradients.
#include "common/activations.h"
#include "common/buffer.h"
#include "gates/problem.h"
#include "gates/sweeps.h"

namespace physio_ext {
namespace PHYSIO_TARGET {
namespace {

template <class T>
PHYSIO_INLINE T dot(const T* a, const T* b, Index count) {
  Vec<T> sum{};
  for_lanes<T>(count, [&](Index i, auto lanes)
                          PHYSIO_LAMBDA { sum += lanes.load(a + i) * lanes.load(b + i); });
  return sum_of_lanes(sum);
}

// to[i] += sum over k < terms of weights[k] × rows[k, i], for i < count
template <class T>
void add_weighted(Index terms, Rows<const T> weights, Rows<const T> rows, Index count, T* to) {
  for_lanes<T>(count, [&](Index i, auto lanes) PHYSIO_LAMBDA {
    const auto term = [&](Index k) PHYSIO_LAMBDA {
      return weights.data[k * weights.stride] * lanes.load(rows.data + k * rows.stride + i);
    };
    Vec<T> sums[4] = {lanes.load(to + i)};
    Index k = 0;
    for (; k + 4 <= terms; k += 4) {
      PHYSIO_UNROLL
      for (int j = 0; j < 4; ++j) sums[j] += term(k + j);
    }
    for (; k < terms; ++k) sums[0] += term(k);
    lanes.store(to + i, (sums[0] + sums[1]) + (sums[2] + sums[3]));
  });
}

template <class T, class Function>
PHYSIO_INLINE void transform(T* values, Index count, Function function) {
  for_lanes<T>(count, [&](Index i, auto lanes) PHYSIO_LAMBDA {
    lanes.store(values + i, function(lanes.load(values + i)));
  });
}

// One sample's gradients of the layers' outputs, and of the spatial layer's parameters.
template <class T>
struct LayerGradients {
  static Index size(const GatesProblem<T>& problem) {
    return problem.channels() + problem.pools() * problem.units() + 2 * problem.taps() + 1;
  }
  LayerGradients(const GatesProblem<T>& problem, T* all, Index b)
      : excited(all + b * size(problem)),
        squeezed(excited + problem.channels()),
        spatial(squeezed + problem.pools() * problem.units()) {}

  T *excited, *squeezed, *spatial;  // [C], [pools,R], [2 W + 1]
};

template <class T, Axis kColumns>
class Worker {
  using V = Vec<T>;
  using Pair = std::pair<V, V>;

 public:
  explicit Worker(const GatesProblem<T>& problem)
      : problem_(problem),
        weights_(problem.parameters),
        channels_(problem.channels()),
        length_(problem.length()),
        units_(problem.units()),
        taps_(problem.taps()),
        sweeps_(channels_, length_),
        padded_(taps_ ? length_ + taps_ : 0) {
    by_channel_.reserve(3 * channels_ + units_);
    by_position_.reserve(taps_ ? 3 * length_ : 0);
  }

  void forward(Index b) {
    const Rows<const T> x = sweeps_.sample(problem_.x, b);
    const Rows<const T> next_x = sweeps_.sample(problem_.x, next(b));
    const Rows<T> output = sweeps_.sample(problem_.output, b);
    const GateState<T> state = problem_.state_of(b);
    const T *a = state.channel_gate, *s = state.position_gate;
    const auto values = [=](auto at) PHYSIO_LAMBDA { return Pair(at.of(x), at.of(x)); };
    if (!problem_.is_cbam()) {
      sweeps_.template reduce<Axis::channels, Second::nothing>(state.channel_pools, nullptr,
                                                               values);
      gate_channels(state);
      return sweeps_.map(output, [=](auto at) PHYSIO_LAMBDA {
        at.prefetch(next_x);
        return at.of(x) * at.channel(a);
      });
    }
    sweeps_.template reduce<Axis::channels, Second::maximum>(
        state.channel_pools, state.channel_pools + channels_, values);
    gate_channels(state);
    sweeps_.template reduce<Axis::positions, Second::maximum>(
        state.position_pools, state.position_pools + length_, [=](auto at) PHYSIO_LAMBDA {
          const V gated = at.of(x) * at.channel(a);
          return Pair(gated, gated);
        });
    gate_positions(state);
    sweeps_.map(output, [=](auto at) PHYSIO_LAMBDA {
      at.prefetch(next_x);
      return at.of(x) * at.channel(a) * at.position(s);
    });
  }

  void backward(Index b, LayerGradients<T> layers) {
    const Rows<const T> x = sweeps_.sample(problem_.x, b), grad = sweeps_.sample(problem_.grad, b);
    const Rows<const T> next_x = sweeps_.sample(problem_.x, next(b)),
                        next_grad = sweeps_.sample(problem_.grad, next(b));
    const Rows<T> grad_x = sweeps_.sample(problem_.grad_x, b);
    const GateState<T> state = problem_.state_of(b);
    const T *a = state.channel_gate, *s = state.position_gate;
    // A pool's gradient for each of the values that it came from, and how many tie for a maximum.
    T *channel_mean = by_channel_.data(), *channel_max = channel_mean + channels_;
    T* channel_ties = channel_max + channels_;
    if (!problem_.is_cbam()) {
      sweeps_.template reduce<Axis::channels, Second::nothing>(
          layers.excited, nullptr,
          [=](auto at) PHYSIO_LAMBDA { return Pair(at.of(grad) * at.of(x), V{}); });
      differentiate_channels(state, layers, channel_mean);
      return sweeps_.map(grad_x, [=](auto at) PHYSIO_LAMBDA {
        at.prefetch(next_x);
        at.prefetch(next_grad);
        return at.of(grad) * at.channel(a) + at.channel(channel_mean);
      });
    }
    T *position_mean = by_position_.data(), *position_max = position_mean + length_;
    T* position_ties = position_max + length_;
    const T *of_channel = state.channel_pools + channels_,
            *of_position = state.position_pools + length_;
    const V one = splat<V>(1);

    sweeps_.template reduce<Axis::positions, Second::sum>(
        &padded_[taps_ / 2], position_ties, [=](auto at) PHYSIO_LAMBDA {
          const V gated = at.of(x) * at.channel(a);
          return Pair(at.of(grad) * gated, gated == at.position(of_position) ? one : V{});
        });
    differentiate_positions(state, layers, position_mean);
    for (Index t = 0; t < length_; ++t) position_max[t] /= position_ties[t];

    const auto grad_gated = [=](auto at) PHYSIO_LAMBDA {
      const auto largest = at.of(x) * at.channel(a) == at.position(of_position);
      return at.of(grad) * at.position(s) + at.position(position_mean) +
             (largest ? at.position(position_max) : V{});
    };
    sweeps_.template reduce<Axis::channels, Second::sum>(
        layers.excited, channel_ties, [=](auto at) PHYSIO_LAMBDA {
          return Pair(grad_gated(at) * at.of(x), at.of(x) == at.channel(of_channel) ? one : V{});
        });
    differentiate_channels(state, layers, channel_mean);
    for (Index c = 0; c < channels_; ++c) channel_max[c] /= channel_ties[c];

    sweeps_.map(grad_x, [=](auto at) PHYSIO_LAMBDA {
      at.prefetch(next_x);
      at.prefetch(next_grad);
      return grad_gated(at) * at.channel(a) + at.channel(channel_mean) +
             (at.of(x) == at.channel(of_channel) ? at.channel(channel_max) : V{});
    });
  }

 private:
  // The sample to fetch while this one is being written.
  Index next(Index b) const { return std::min(b + 1, problem_.x.size[0] - 1); }

  // The pools arrive as a sum and a maximum.
  void gate_channels(const GateState<T>& state) const {
    transform(state.channel_pools, channels_, [count = T(length_)](V sum) { return sum / count; });
    T* both = &by_channel_[0];
    std::fill_n(both, units_, 0);
    for (int pool = 0; pool < problem_.pools(); ++pool) {
      for (Index r = 0; r < units_; ++r) {
        const T sum =
            dot(&weights_.squeeze_weight(r, 0), state.channel_pools + pool * channels_, channels_);
        both[r] += state.hidden[pool * units_ + r] = relu(sum + weights_.squeeze_bias(r));
      }
    }
    for (Index c = 0; c < channels_; ++c) {
      state.channel_gate[c] = dot(weights_.excite_weight.data + c * units_, both, units_) +
                              problem_.pools() * weights_.excite_bias(c);
    }
    transform(state.channel_gate, channels_, sigmoid<V>);
  }

  // From the gate's gradient, in layers.excited, to the pools' [pools,C].
  void differentiate_channels(const GateState<T>& state, LayerGradients<T> layers, T* pools) const {
    const T* a = state.channel_gate;
    for (Index c = 0; c < channels_; ++c) layers.excited[c] *= a[c] * (1 - a[c]);
    T* both = &by_channel_[3 * channels_];
    std::fill_n(both, units_, 0);
    add_weighted<T>(channels_, {layers.excited, 1}, {weights_.excite_weight.data, units_}, units_,
                    both);
    std::fill_n(pools, problem_.pools() * channels_, 0);
    for (int pool = 0; pool < problem_.pools(); ++pool) {
      T* squeezed = layers.squeezed + pool * units_;
      for (Index r = 0; r < units_; ++r)
        squeezed[r] = through_relu(both[r], state.hidden[pool * units_ + r]);
      add_weighted<T>(units_, {squeezed, 1}, {weights_.squeeze_weight.data, channels_}, channels_,
                      pools + pool * channels_);
    }
    transform(pools, channels_, [count = T(length_)](V sum) { return sum / count; });
  }

  void gate_positions(const GateState<T>& state) const {
    transform(state.position_pools, length_, [count = T(channels_)](V sum) { return sum / count; });
    std::fill_n(state.position_gate, length_, weights_.spatial_bias(0));
    for (int pool = 0; pool < 2; ++pool) {
      std::copy_n(state.position_pools + pool * length_, length_, &padded_[taps_ / 2]);
      add_weighted<T>(taps_, {&weights_.spatial_weight(0, pool, 0), 1}, {padded_.data(), 1},
                      length_, state.position_gate);
    }
    transform(state.position_gate, length_, sigmoid<V>);
  }

  // From the gate's gradient, in padded_, to the pools' [2,L].
  void differentiate_positions(const GateState<T>& state, LayerGradients<T> layers,
                               T* pools) const {
    const T* s = state.position_gate;
    T* logits = &padded_[taps_ / 2];
    V total{};
    for (Index t = 0; t < length_; ++t) logits[t] *= s[t] * (1 - s[t]);
    for_lanes<T>(length_, [&](Index t, auto lanes) { total += lanes.load(logits + t); });
    layers.spatial[2 * taps_] = sum_of_lanes(total);
    std::fill_n(pools, 2 * length_, 0);
    const T* last = &padded_[taps_ - 1];
    for (int pool = 0; pool < 2; ++pool) {
      add_weighted<T>(taps_, {&weights_.spatial_weight(0, pool, 0), 1}, {last, -1}, length_,
                      pools + pool * length_);
      for (Index j = 0; j < taps_; ++j) {
        layers.spatial[pool * taps_ + j] =
            dot<T>(last - j, state.position_pools + pool * length_, length_);
      }
    }
    transform(pools, length_, [count = T(channels_)](V sum) { return sum / count; });
  }

  const GatesProblem<T>& problem_;
  const GateParameters<const T>& weights_;
  const Index channels_, length_, units_, taps_;
  const Sweeps<T, kColumns> sweeps_;
  Buffer<T> padded_;  // a row of positions, between zeros
  Buffer<T> by_channel_, by_position_;
};

template <class T>
void sum_over_batch(const GatesProblem<T>& problem, T* all_layers) {
  const Index batch = problem.x.size[0], channels = problem.channels(), units = problem.units();
  const Index layer_stride = LayerGradients<T>::size(problem),
              state_stride = problem.state.stride[0];
  const LayerGradients<T> layers(problem, all_layers, 0);
  const GateState<T> state = problem.state_of(0);
  const GateParameters<T>& to = problem.gradients;
  const T one = 1;
  // row = sum over samples and pools of weights × values, each of which is `step` on for each pool
  const auto sum = [&](Rows<const T> weights, Index weight_step, Rows<const T> values,
                       Index value_step, int pools, Index count, T* row) {
    std::fill_n(row, count, 0);
    for (int pool = 0; pool < pools;
         ++pool, weights.data += weight_step, values.data += value_step) {
      add_weighted(batch, weights, values, count, row);
    }
  };
  const int pools = problem.pools();
  sum({&one, 0}, 0, {layers.squeezed, layer_stride}, units, pools, units, to.squeeze_bias.data);
  sum({&one, 0}, 0, {layers.excited, layer_stride}, 0, pools, channels, to.excite_bias.data);
  if (problem.is_cbam()) {
    const Index count = 2 * problem.taps();
    sum({&one, 0}, 0, {layers.spatial, layer_stride}, 0, 1, count, to.spatial_weight.data);
    sum({&one, 0}, 0, {layers.spatial + count, layer_stride}, 0, 1, 1, to.spatial_bias.data);
  }
  const Groups rows(channels, 64, kLanes<T>);
  parallel_for(rows.count, batch > 1 ? problem.threads : 1, [&] {
    return [&](Index group) {
      const Index first = rows.first(group), count = rows.size_of(group);
      for (Index r = 0; r < units; ++r) {
        sum({layers.squeezed + r, layer_stride}, units, {state.channel_pools + first, state_stride},
            channels, pools, count, &to.squeeze_weight(r, first));
      }
      for (Index c = first; c < first + count; ++c) {
        sum({layers.excited + c, layer_stride}, 0, {state.hidden, state_stride}, units, pools,
            units, to.excite_weight.data + c * units);
      }
    };
  });
}

template <class T, Axis kColumns>
void run(const GatesProblem<T>& problem) {
  const Index batch = problem.x.size[0];
  const bool backwards = bool(problem.gradients.excite_bias);
  Buffer<T> layers;
  if (backwards) layers.reserve(batch * LayerGradients<T>::size(problem));
  const Groups runs(batch, batch / (4 * problem.threads), 1);
  parallel_for(runs.count, problem.threads, [&] {
    return [&, worker = Worker<T, kColumns>(problem)](Index run) mutable {
      [[maybe_unused]] const FlushDenormals flush;
      for (Index b = runs.first(run); b < runs.end(run); ++b) {
        backwards ? worker.backward(b, {problem, layers.data(), b}) : worker.forward(b);
      }
    };
  });
  if (backwards) sum_over_batch(problem, layers.data());
}

}  // namespace
}  // namespace PHYSIO_TARGET

template <Isa, class T>
void gates(const GatesProblem<T>& problem) {
  using namespace PHYSIO_TARGET;
  const View<T, 3>& made = problem.gradients.excite_bias ? problem.grad_x : problem.output;
  made.stride[2] == 1 ? run<T, Axis::positions>(problem) : run<T, Axis::channels>(problem);
}

template void gates<PHYSIO_TARGET::kIsa>(const GatesProblem<float>&);
template void gates<PHYSIO_TARGET::kIsa>(const GatesProblem<double>&);

}  // namespace physio_ext
