// The gradients of a convolution's weight and bias.
//
// At each point, the transformed taps' gradient is (transformed samples)ᵀ (transformed gradients),
// summed over tiles. Filters lie across the lanes. A job is a group of channels and a group of
// filters over one slice of the tiles. Sums are in T: in registers over a block, then over a
// slice's blocks, then over the slices, which depend on the shapes alone.
#include "conv1d/methods.h"

namespace physio_ext {
namespace PHYSIO_TARGET {
namespace {

constexpr Index kBlock = 64;  // tiles

template <class Method, class T>
struct Plan {
  explicit Plan(const Conv1dWeightsProblem<T>& problem)
      : tiles(tiles_of<Method>(problem.grad.values)),
        width(problem.grad_weight.size[2]),
        columns(width / Method::kTaps),
        filters(problem.grad_weight.size[0], 256, kPanel<T>),
        channels(problem.grad_weight.size[1], 768 / Method::kPoints / columns, 1),
        slices(tiles.count, std::max(tiles.count * filters.count * channels.count / 32, 4 * kBlock),
               kBlock),
        size(filters.total * (channels.total * width + 1)) {
    sums.reserve(slices.count * size);
  }

  const Positions tiles;
  const Index width, columns;
  const Groups filters, channels, slices;
  const Index size;
  Buffer<T> sums;  // for each slice, [O,C,W] and then [O]
};

template <class Method, class T>
class Worker {
  using V = Vec<T>;
  static constexpr int kPoints = Method::kPoints;

 public:
  Worker(const Conv1dWeightsProblem<T>& problem, const Plan<Method, T>& plan)
      : plan_(plan),
        depth_(plan.columns * plan.channels.size),
        samples_(problem.x, problem.stride, problem.padding, plan.columns, kBlock,
                 plan.channels.size),
        grad_(problem.grad),
        // Zeroed, because the last panel may have a vector that is never written.
        gradients_(kPoints * (kBlock + 1) * plan.filters.size) {
    taps_.reserve(kPoints * depth_ * plan.filters.size);
    gathered_.reserve(plan.channels.size * plan.width * kPanel<T>);
    bias_.reserve(plan.filters.size);
    block_bias_.reserve(plan.filters.size);
  }

  void operator()(Index job) {
    [[maybe_unused]] const FlushDenormals flush;
    const Index channel_group = job % plan_.channels.count;
    const Index filter_group = job / plan_.channels.count % plan_.filters.count;
    const Index slice = job / plan_.channels.count / plan_.filters.count;
    first_channel_ = plan_.channels.first(channel_group);
    channels_ = plan_.channels.size_of(channel_group);
    first_filter_ = plan_.filters.first(filter_group);
    filters_ = plan_.filters.size_of(filter_group);

    bias_.clear();
    const Index begin = plan_.slices.first(slice), end = plan_.slices.end(slice);
    for (Index first = begin; first < end; first += kBlock) {
      const Index last = std::min(first + kBlock, end);
      samples_.fill(plan_.tiles, first, last, first_channel_, channels_);
      transform_gradients(first, last);
      const auto product = first == begin ? multiply<false, T> : multiply<true, T>;
      for (int p = 0; p < kPoints; ++p) {
        for (Index o = 0; o < filters_; o += kPanel<T>) {
          product(plan_.columns * channels_, last - first, samples_.at(p).transposed(),
                  gradients(p, o), taps(p, o));
        }
      }
    }
    T* sums = &plan_.sums[slice * plan_.size];
    for (Index o = 0; o < filters_; o += kPanel<T>) write_taps(o, sums);
    if (channel_group == 0) {
      std::copy_n(bias_.data(), filters_, sums + plan_.size - plan_.filters.total + first_filter_);
    }
  }

 private:
  // The panels that hold filter o of the group: [depth] of taps, [tile] of gradients.
  T* taps(int point, Index o) const { return &taps_[(point * plan_.filters.size + o) * depth_]; }
  T* gradients(int point, Index o) const {
    const Index lane = o & (kPanel<T> - 1);
    return &gradients_[((o - lane) * kPoints + point * kPanel<T>)*(kBlock + 1) + lane];
  }

  void transform_gradients(Index first, Index last) {
    block_bias_.clear();
    Index row = 0;
    plan_.tiles.for_each(first, last, [&](Index b, Index tile) PHYSIO_LAMBDA {
      grad_.template read<Method::kOutputs>(b, tile * Method::kOutputs, first_filter_, filters_,
                                            [&](Index o, auto, const auto& in_tile) PHYSIO_LAMBDA {
                                              PHYSIO_UNROLL
                                              for (int p = 0; p < kPoints; ++p)
                                                store(gradients(p, o) + row,
                                                      Method::to_point(p, in_tile));
                                              V total = in_tile[0];
                                              for (int j = 1; j < Method::kOutputs; ++j)
                                                total += in_tile[j];
                                              store(&block_bias_[o], load(&block_bias_[o]) + total);
                                            });
      row += kPanel<T>;
    });
    for (Index o = 0; o < filters_; ++o) bias_[o] += block_bias_[o];
  }

  void write_taps(Index o, T* sums) const {
    const Index width = plan_.width, row = plan_.channels.total * width;
    for (Index column = 0; column < plan_.columns; ++column) {
      for (Index c = 0; c < channels_; ++c) {
        for (int v = 0; v < kPanel<T>; v += kLanes<T>) {
          V at_points[kPoints];
          for (int p = 0; p < kPoints; ++p) {
            at_points[p] = load(taps(p, o) + (column * channels_ + c) * kPanel<T> + v);
          }
          PHYSIO_UNROLL
          for (int j = 0; j < Method::kTaps; ++j) {
            store(&gathered_[(c * width + column + j) * kPanel<T> + v],
                  Method::template from_points<Method::kTaps>(j, at_points));
          }
        }
      }
    }
    from_panel<T>(gathered_.data(), filters_ - o, channels_ * width,
                  {sums + (first_filter_ + o) * row + first_channel_ * width, row, 1});
  }

  const Plan<Method, T>& plan_;
  const Index depth_;
  SampleBlock<Method, T> samples_;
  const Reader<T> grad_;
  Buffer<T> gradients_, taps_, gathered_, bias_, block_bias_;
  Index first_channel_ = 0, channels_ = 0, first_filter_ = 0, filters_ = 0;
};

template <class Method, class T>
void correlate(const Conv1dWeightsProblem<T>& problem) {
  const Plan<Method, T> plan(problem);
  parallel_for(plan.slices.count * plan.filters.count * plan.channels.count, problem.threads,
               [&] { return Worker<Method, T>(problem, plan); });

  const auto add_slices = [&](Index first, Index count, T* to) {
    std::fill_n(to, count, 0);
    for (Index slice = 0; slice < plan.slices.count; ++slice) {
      const T* from = &plan.sums[slice * plan.size + first];
      for (Index i = 0; i < count; ++i) to[i] += from[i];
    }
  };
  const Groups pieces(plan.size - plan.filters.total, 4096, 1);
  parallel_for(pieces.count, problem.threads, [&] {
    return [&](Index piece) {
      const Index first = pieces.first(piece);
      add_slices(first, pieces.size_of(piece), problem.grad_weight.data + first);
    };
  });
  add_slices(pieces.total, plan.filters.total, problem.grad_bias.data);
}

}  // namespace
}  // namespace PHYSIO_TARGET

template <Isa, class T>
void conv1d_weights(const Conv1dWeightsProblem<T>& problem) {
  const auto& [filters, channels, width] = problem.grad_weight.size;
  PHYSIO_TARGET::with_method(
      width, problem.stride, std::min(filters, channels), problem.grad.values.size[2],
      [&](auto method) { PHYSIO_TARGET::correlate<decltype(method)>(problem); });
}

template void conv1d_weights<PHYSIO_TARGET::kIsa>(const Conv1dWeightsProblem<float>&);
template void conv1d_weights<PHYSIO_TARGET::kIsa>(const Conv1dWeightsProblem<double>&);

}  // namespace physio_ext
