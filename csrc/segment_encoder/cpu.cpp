// A stage of the segment encoder (problem.h), forwards and backwards.
//
// A tile has a segment in each lane, so strides and pooling are only indexing. It goes through time
// in blocks that stay in cache, and the backward pass computes z again. Tiles are dealt to shards
// (threads.h). Sums are in T within a tile or a few short ones, and in double beyond.
#include "common/threads.h"
#include "segment_encoder/heads.h"

namespace physio_ext {
namespace PHYSIO_TARGET {
namespace {

// Folding a sum over its lanes costs about as much as ten positions add to it.
constexpr Index kPositionsPerFold = 512;

template <class T, class Plan>
void write_results(const StageProblem<T>& problem, const Plan& plan, const double* totals) {
  if (!problem.backward) {
    const double count = problem.segments * plan.positions;
    for (int o = 0; problem.moments && o < plan.outputs; ++o) {
      const double mean = totals[o] / count;
      problem.moments(0, o) = mean;
      problem.moments(1, o) = relu(totals[plan.outputs + o] / count - mean * mean);
    }
    return;
  }
  for (int j = 0; j < problem.gain.size[1]; ++j) {
    for (int c = 0; c < plan.channels; ++c) problem.grad_gain(c, j) = *totals++;
  }
  for (int c = 0; c < problem.shift.size[0]; ++c) problem.grad_shift(c) = *totals++;
  for (int j = 0; j < plan.taps; ++j) {
    for (int c = 0; c < plan.channels; ++c) {
      for (int o = 0; o < plan.outputs; ++o) problem.grad_weight(o, c, j) = *totals++;
    }
  }
}

template <template <class, class> class Head, class Source, class T>
void run(const StageProblem<T>& problem) {
  const StagePlan<T, Source> plan(problem);
  const Index tiles = divide_up<Index>(problem.segments, kLanes<T>);
  const Index per_fold = divide_up(kPositionsPerFold, plan.positions);
  const Index shards =
      std::min({tiles, kMostShards, round_up<Index>(divide_up(tiles, per_fold), 2)});
  const Index size = problem.backward
                         ? plan.source_sums + Index{plan.taps} * plan.channels * plan.outputs
                         : 2 * plan.outputs;
  ShardSums sums(shards, size);

  parallel_for(shards, problem.threads, [&] {
    return [&, head = Head<T, Source>(problem, plan),
            partial = Buffer<Vec<T>>(problem.backward ? size : 0)](Index shard) mutable {
      [[maybe_unused]] const FlushDenormals flush;
      double* totals = sums.shard(shard);
      const Index end = tiles * (shard + 1) / shards;
      for (Index tile = tiles * shard / shards; tile < end; ++tile) {
        if (!problem.backward) {
          head.forward(tile, totals);
          continue;
        }
        head.backward(tile, partial.data());
        if ((end - 1 - tile) % per_fold != 0) continue;
        for (Index i = 0; i < size; ++i)
          totals[i] += sum_of_lanes(std::exchange(partial[i], Vec<T>{}));
      }
    };
  });
  std::vector<double> totals(size);
  sums.write_total(totals.data());
  write_results(problem, plan, totals.data());
}

template <class Source, class T>
void run_from(const StageProblem<T>& problem) {
  problem.weight ? run<ConvolutionHead, Source>(problem) : run<SumHead, Source>(problem);
}

}  // namespace
}  // namespace PHYSIO_TARGET

template <Isa, class T>
void encoder_stage(const StageProblem<T>& problem) {
  using namespace PHYSIO_TARGET;
  problem.samples ? run_from<SampleSource<T>>(problem) : run_from<StoredSource<T>>(problem);
}

template void encoder_stage<PHYSIO_TARGET::kIsa>(const StageProblem<float>&);
template void encoder_stage<PHYSIO_TARGET::kIsa>(const StageProblem<double>&);

}  // namespace physio_ext
