// Batch norm with its residual and ReLU: in either direction, one pass for two sums a channel and
// one to write the result.
//
// Channels lie across the lanes, and a job is a shard of the positions. Sums are in T over a block
// of positions, and in double from there on.
#include "batch_norm/problem.h"
#include "common/activations.h"
#include "common/buffer.h"
#include "common/rows.h"

namespace physio_ext {
namespace PHYSIO_TARGET {
namespace {

constexpr Index kBlock = 32;  // positions

// A number for each channel, with room for a last whole vector.
template <class T>
Buffer<T> per_channel(Index channels) {
  return Buffer<T>(round_up<Index>(channels, kLanes<T>));
}

template <class T>
PHYSIO_INLINE void add(T* to, Vec<T> values) {
  store(to, load(to) + values);
}

// Two sums a channel, [2,C], to which add_block(first, last, a, b, c, sums) adds a block of
// positions. a, b and c are zeroed scratch for each channel.
template <class T, class AddBlock>
std::vector<double> sum_blocks(const BatchNormProblem<T>& problem, const Positions& positions,
                               AddBlock add_block) {
  const Index channels = problem.x.size[1], row = round_up<Index>(channels, kLanes<T>);
  ShardSums sums(positions.shards, 2 * channels);
  parallel_for(positions.shards, problem.threads, [&] {
    return [&, scratch = Buffer<T>(3 * row)](Index shard) mutable {
      const Index end = positions.first(shard + 1);
      for (Index first = positions.first(shard); first < end; first += kBlock) {
        scratch.clear();
        add_block(first, std::min(first + kBlock, end), &scratch[0], &scratch[row],
                  &scratch[2 * row], sums.shard(shard));
      }
    };
  });
  std::vector<double> total(2 * channels);
  sums.write_total(total.data());
  return total;
}

// Each block is centred on its own mean, so that a large offset costs no precision.
template <class T>
void measure(const BatchNormProblem<T>& problem, const Positions& positions) {
  const View<const T, 3> x = problem.x;
  const Index channels = x.size[1];
  const T* origin = x.data;
  const std::vector<double> sums =
      sum_blocks(problem, positions,
                 [&](Index first, Index last, T* centre, T* linear, T* squares, double* to) {
                   const T count = last - first;
                   positions.for_each(first, last, [&](Index b, Index t) PHYSIO_LAMBDA {
                     const T* row = &x(b, 0, t);
                     for_lanes<T>(channels, [&](Index c, auto lanes) PHYSIO_LAMBDA {
                       add(centre + c, lanes.load(row + c) * (1 / count));
                     });
                   });
                   positions.for_each(first, last, [&](Index b, Index t) PHYSIO_LAMBDA {
                     const T* row = &x(b, 0, t);
                     for_lanes<T>(channels, [&](Index c, auto lanes) PHYSIO_LAMBDA {
                       const Vec<T> deviation = lanes.load(row + c) - load(centre + c);
                       add(linear + c, deviation);
                       add(squares + c, deviation * deviation);
                     });
                   });
                   for (Index c = 0; c < channels; ++c) {
                     const double offset = double(centre[c]) - origin[c];
                     to[c] += offset * count + linear[c];
                     to[channels + c] += offset * (offset * count + 2 * linear[c]) + squares[c];
                   }
                 });
  for (Index c = 0; c < channels; ++c) {
    const double offset = sums[c] / positions.count;
    problem.statistics(0, c) = origin[c] + offset;
    problem.statistics(1, c) = relu(sums[channels + c] / positions.count - offset * offset);
  }
}

template <class T>
double inverse_sd(const BatchNormProblem<T>& problem, Index c) {
  return 1 / std::sqrt(problem.statistics(1, c) + problem.eps);
}

template <class T>
void forward(const BatchNormProblem<T>& problem, const Positions& positions, const T* mean,
             const T* gain) {
  const Index channels = problem.x.size[1];
  const Buffer<T> biases = per_channel<T>(channels);
  for (Index c = 0; c < channels; ++c) biases[c] = problem.bias(c);
  const T lowest = problem.relu ? 0 : -kInfinity<T>;
  positions.in_parallel(
      problem.threads, [=, &problem, bias = biases.data()](Index b, Index t) PHYSIO_LAMBDA {
        const T* x = &problem.x(b, 0, t);
        const T* residual = problem.residual ? &problem.residual(b, 0, t) : nullptr;
        T* output = &problem.output(b, 0, t);
        for_lanes<T>(channels, [&](Index c, auto lanes) PHYSIO_LAMBDA {
          Vec<T> value = (lanes.load(x + c) - load(mean + c)) * load(gain + c) + load(bias + c);
          if (residual) value += lanes.load(residual + c);
          lanes.store(output + c, max(splat<Vec<T>>(lowest), value));
        });
      });
}

template <class T>
void backward(const BatchNormProblem<T>& problem, const Positions& positions, const T* mean,
              const T* gain) {
  const Index channels = problem.x.size[1];
  // Calls visit(c, lanes, gradient before the ReLU, x - mean) along a position's channels.
  const auto read = [=, &problem](Index b, Index t, auto visit) PHYSIO_LAMBDA {
    const T *x = &problem.x(b, 0, t), *grad = &problem.grad(b, 0, t);
    const T* activated = problem.activated ? &problem.activated(b, 0, t) : nullptr;
    for_lanes<T>(channels, [&](Index c, auto lanes) PHYSIO_LAMBDA {
      Vec<T> gradient = lanes.load(grad + c);
      if (activated) gradient = through_relu(gradient, lanes.load(activated + c));
      visit(c, lanes, gradient, lanes.load(x + c) - load(mean + c));
    });
  };

  const std::vector<double> sums = sum_blocks(
      problem, positions, [&](Index first, Index last, T* plain, T* weighted, T*, double* to) {
        positions.for_each(first, last, [&](Index b, Index t) PHYSIO_LAMBDA {
          read(b, t, [&](Index c, auto, Vec<T> gradient, Vec<T> deviation) PHYSIO_LAMBDA {
            add(plain + c, gradient);
            add(weighted + c, gradient * deviation);
          });
        });
        for (Index c = 0; c < channels; ++c) {
          to[c] += plain[c];
          to[channels + c] += weighted[c];
        }
      });

  // What reaches x through the batch's mean, and through its variance for each unit of deviation.
  const Buffer<T> levels = per_channel<T>(channels), slopes = per_channel<T>(channels);
  for (Index c = 0; c < channels; ++c) {
    const double scale = inverse_sd(problem, c);
    problem.grad_bias(c) = sums[c];
    problem.grad_weight(c) = sums[channels + c] * scale;
    levels[c] = sums[c] / positions.count;
    slopes[c] = sums[channels + c] * scale * scale / positions.count;
  }
  const T *level = levels.data(), *slope = slopes.data();
  const bool training = problem.training;
  positions.in_parallel(problem.threads, [=, &problem](Index b, Index t) PHYSIO_LAMBDA {
    T* grad_x = &problem.grad_x(b, 0, t);
    T* grad_residual = problem.grad_residual ? &problem.grad_residual(b, 0, t) : nullptr;
    read(b, t, [&](Index c, auto lanes, Vec<T> gradient, Vec<T> deviation) PHYSIO_LAMBDA {
      const Vec<T> own =
          training ? gradient - load(level + c) - deviation * load(slope + c) : gradient;
      lanes.store(grad_x + c, own * load(gain + c));
      if (grad_residual) lanes.store(grad_residual + c, gradient);
    });
  });
}

}  // namespace
}  // namespace PHYSIO_TARGET

template <Isa, class T>
void batch_norm(const BatchNormProblem<T>& problem) {
  using namespace PHYSIO_TARGET;
  const Index channels = problem.x.size[1];
  const Positions positions(problem.x);
  if (problem.output && problem.training) measure(problem, positions);
  const Buffer<T> mean = per_channel<T>(channels), gain = per_channel<T>(channels);
  for (Index c = 0; c < channels; ++c) {
    mean[c] = problem.statistics(0, c);
    gain[c] = problem.weight(c) * inverse_sd(problem, c);
  }
  if (problem.output) forward(problem, positions, mean.data(), gain.data());
  if (problem.grad_weight) backward(problem, positions, mean.data(), gain.data());
}

template void batch_norm<PHYSIO_TARGET::kIsa>(const BatchNormProblem<float>&);
template void batch_norm<PHYSIO_TARGET::kIsa>(const BatchNormProblem<double>&);

}  // namespace physio_ext
