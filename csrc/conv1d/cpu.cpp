// The convolution, which also gives its input's gradient.
//
// Filters lie across the lanes. A job is a group of filters over a run of tiles. A thread
// transforms its group's taps once; then, for one block of tiles after another, it transforms the
// samples, multiplies at each point, and finishes the outputs, all in cache. Sums are in T, and
// their order does not depend on how the work is divided.
#include "conv1d/methods.h"

namespace physio_ext {
namespace PHYSIO_TARGET {
namespace {

// How the work is divided.
struct Plan {
  Positions tiles;
  Index block;  // tiles transformed at a time
  Groups filters, runs;
};

template <class Method, class T>
Plan make_plan(const Conv1dProblem<T>& problem) {
  constexpr Index kBlock = 24, kCacheBytes = 256 << 10;
  const Positions tiles = tiles_of<Method>(problem.output);
  const auto& [filters, channels, width] = problem.weight.size;
  const Index threads = problem.threads, depth = Method::kPoints * channels * width / Method::kTaps;
  // Scoring one window deep in a network: the samples stay in cache, and the taps stream past them.
  if (tiles.count <= filters && tiles.count * depth * Index(sizeof(T)) <= kCacheBytes) {
    return {tiles, tiles.count, {filters, 1, kPanel<T>}, {tiles.count, tiles.count, 1}};
  }
  // With few tiles, transforming the taps is much of the work, so the threads share that out.
  if (tiles.count < filters) {
    const Groups groups(filters, std::min<Index>(divide_up(filters, threads), 128), kPanel<T>);
    return {tiles,
            kBlock,
            groups,
            {tiles.count, divide_up(tiles.count, divide_up(threads, groups.count)), kBlock}};
  }
  // One run a thread, if it is short, tends to find the last layer's output in that thread's cache.
  const Index runs = threads * std::clamp<Index>(tiles.count / (32 * kBlock * threads), 1, 16);
  return {tiles, kBlock, {filters, 256, kPanel<T>}, {tiles.count, divide_up(tiles.count, runs), 6}};
}

// Whether x is already the matrix [tile, channel] that is to be multiplied.
template <class T>
bool is_matrix_product(const Conv1dProblem<T>& problem) {
  const View<const T, 3>& x = problem.x.values;
  const Index reach = problem.output.size[2] * problem.stride;
  return problem.weight.size[2] == 1 && problem.padding == 0 && !problem.x.activated &&
         reach - problem.stride < x.size[2] &&
         (x.size[0] == 1 || x.stride[0] == reach * x.stride[2]);
}

template <class Method, class T>
class Worker {
  using V = Vec<T>;
  static constexpr int kPoints = Method::kPoints;

 public:
  Worker(const Conv1dProblem<T>& problem, const Plan& plan)
      : problem_(problem),
        tiles_(plan.tiles),
        filters_(plan.filters),
        runs_(plan.runs),
        block_(plan.block),
        channels_(problem.weight.size[1]),
        columns_(problem.weight.size[2] / Method::kTaps),
        depth_(columns_ * channels_),
        samples_(problem.x, problem.stride, problem.padding, columns_, block_, channels_),
        gain_(filters_.size),
        shift_(filters_.size) {
    gathered_.reserve(depth_ * Method::kTaps * kPanel<T>);
    taps_.reserve(kPoints * (depth_ + 1) * filters_.size);
    products_.reserve(kPoints * (block_ + 1) * filters_.size);
  }

  void operator()(Index job) {
    [[maybe_unused]] const FlushDenormals flush;
    if (const Index group = job / runs_.count; group != group_) {
      group_ = group;
      first_filter_ = filters_.first(group);
      count_ = filters_.size_of(group);
      for (Index o = 0; o < count_; o += kPanel<T>) transform_taps(o);
      fold_norm();
    }
    const Index begin = runs_.first(job % runs_.count);
    const Index end = runs_.end(job % runs_.count);
    for (Index first = begin; first < end; first += block_) {
      const Index last = std::min(first + block_, end);
      const bool in_place = is_matrix_product(problem_);
      if (!in_place && first != std::exchange(filled_, first))
        samples_.fill(tiles_, first, last, 0, channels_);
      for (int p = 0; p < kPoints; ++p) {
        const Matrix<const T> samples = in_place ? positions_from(first) : samples_.at(p);
        for (Index o = 0; o < count_; o += kPanel<T>) {
          multiply<false>(last - first, depth_, samples, taps(p, o), products(p, o));
        }
      }
      finish(first, last);
    }
  }

 private:
  // The panels that hold filter o of the group: [depth] of taps, [tile] of products. A spare row
  // in each keeps the points from sharing a set of the cache.
  T* taps(int point, Index o) const { return &taps_[(point * filters_.size + o) * (depth_ + 1)]; }
  T* products(int point, Index o) const {
    const Index lane = o & (kPanel<T> - 1);
    return &products_[((o - lane) * kPoints + point * kPanel<T>)*(block_ + 1) + lane];
  }

  Matrix<const T> positions_from(Index first) const {
    const Index step = problem_.stride * problem_.x.values.stride[2];
    return {problem_.x.values.data + first * step, step, 1};
  }

  void transform_taps(Index o) {
    const View<const T, 3>& weight = problem_.weight;
    const Index width = weight.size[2], count = count_ - o;
    const T* from = &weight(first_filter_ + o, 0, 0);
    T* gathered = width == 1 ? taps(0, o) : gathered_.data();  // [channel, tap]
    if (width == 1 || weight.stride[1] == width * weight.stride[2]) {
      const Index stride = weight.stride[width == 1 ? 1 : 2];
      to_panel<T>({from, weight.stride[0], stride}, count, channels_ * width, gathered);
    } else {
      for (Index c = 0; c < channels_; ++c) {
        to_panel<T>({from + c * weight.stride[1], weight.stride[0], weight.stride[2]}, count, width,
                    gathered + c * width * kPanel<T>);
      }
    }
    for (Index column = 0; width > 1 && column < columns_; ++column) {
      for (Index c = 0; c < channels_; ++c) {
        for (int v = 0; v < kPanel<T>; v += kLanes<T>) {
          V group[Method::kTaps];
          for (int j = 0; j < Method::kTaps; ++j) {
            group[j] = load(gathered + (c * width + column + j) * kPanel<T> + v);
          }
          PHYSIO_UNROLL
          for (int p = 0; p < kPoints; ++p) {
            store(taps(p, o) + (column * channels_ + c) * kPanel<T> + v,
                  Method::to_point(p, group));
          }
        }
      }
    }
  }

  // The bias and the norm, as sum × gain + shift.
  void fold_norm() {
    for (Index i = 0; i < count_; ++i) {
      const Index o = first_filter_ + i;
      double gain = 1, shift = problem_.bias ? problem_.bias(o) : 0;
      if (problem_.mean) {
        gain = problem_.norm_weight(o) / std::sqrt(problem_.variance(o) + problem_.eps);
        shift = (shift - problem_.mean(o)) * gain + problem_.norm_bias(o);
      }
      gain_[i] = gain;
      shift_[i] = shift;
    }
  }

  void finish(Index first, Index last) const {
    const View<T, 3> output = problem_.output;
    const View<const T, 3> residual = problem_.residual;
    const V lowest = splat<V>(problem_.relu ? 0 : -kInfinity<T>);
    Index row = 0;
    tiles_.for_each(first, last, [&](Index b, Index tile) PHYSIO_LAMBDA {
      const Index t = tile * Method::kOutputs, inside = output.size[2] - t;
      T* to = &output(b, 0, t) + first_filter_;
      const T* added = residual ? &residual(b, 0, t) + first_filter_ : nullptr;
      for_lanes<T>(count_, [&](Index o, auto lanes) PHYSIO_LAMBDA {
        V at_points[kPoints];
        PHYSIO_UNROLL
        for (int p = 0; p < kPoints; ++p) at_points[p] = load(products(p, o) + row);
        const V gain = load(&gain_[o]), shift = load(&shift_[o]);
        PHYSIO_UNROLL
        for (int j = 0; j < Method::kOutputs; ++j) {
          if (j > 0 && j >= inside) break;
          V value = Method::template from_points<Method::kOutputs>(j, at_points) * gain + shift;
          if (added) value += lanes.load(added + j * residual.stride[2] + o);
          lanes.store(to + j * output.stride[2] + o, max(lowest, value));
        }
      });
      row += kPanel<T>;
    });
  }

  const Conv1dProblem<T>& problem_;
  const Positions& tiles_;
  const Groups &filters_, &runs_;
  const Index block_, channels_, columns_, depth_;
  SampleBlock<Method, T> samples_;
  Buffer<T> gathered_, taps_, products_, gain_, shift_;
  Index group_ = -1, filled_ = -1, first_filter_ = 0, count_ = 0;
};

template <class Method, class T>
void convolve(const Conv1dProblem<T>& problem) {
  const Plan plan = make_plan<Method>(problem);
  parallel_for(plan.filters.count * plan.runs.count, problem.threads,
               [&] { return Worker<Method, T>(problem, plan); });
}

}  // namespace
}  // namespace PHYSIO_TARGET

template <Isa, class T>
void conv1d(const Conv1dProblem<T>& problem) {
  PHYSIO_TARGET::with_method(
      problem.weight.size[2], problem.stride, problem.weight.size[1], problem.output.size[2],
      [&](auto method) { PHYSIO_TARGET::convolve<decltype(method)>(problem); });
}

template void conv1d<PHYSIO_TARGET::kIsa>(const Conv1dProblem<float>&);
template void conv1d<PHYSIO_TARGET::kIsa>(const Conv1dProblem<double>&);

}  // namespace physio_ext
