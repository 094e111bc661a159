// Runs a ChainProblem on the CPU: cuts the batch into tiles, shares them among threads, and moves a
// sequence to wider numbers when the fast ones cannot vouch for its result.
//
// Tiles, and the order of every sum, depend on the problem alone and not on the number of threads.
#include <numeric>
#include <optional>
#include <vector>

#include "common/threads.h"
#include "forward_backward/filter.h"
#include "forward_backward/smoother.h"
#include "forward_backward/viterbi.h"

namespace physio_ext::PHYSIO_TARGET {
namespace {

// Rough cycles a step, fitted to timings of the smoother.
double step_cost(int modes, int vectors) { return vectors * (1.6 * modes + 16) + 80; }

// Takes the longest sequences that are left. They share a tile if that is clearly cheaper than
// running them one by one, which can use more threads.
template <class T>
std::vector<Tile> cut_into_tiles(const ChainProblem<T>& problem) {
  std::vector<Index> order(problem.batch);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](Index a, Index b) { return problem.length(a) > problem.length(b); });

  const double shared_cost = 1.25 * step_cost(problem.modes, problem.modes);
  const double single_cost = step_cost(problem.modes, divide_up(problem.modes, kLanes<T>));
  std::vector<Tile> tiles;
  for (Index first = 0; first < problem.batch; first += tiles.back().size) {
    int size = std::min<Index>(kLanes<T>, problem.batch - first);
    Index steps = 0;
    for (int lane = 0; lane < size; ++lane) steps += problem.length(order[first + lane]);
    if (problem.grad_counts || steps * single_cost < problem.length(order[first]) * shared_cost) {
      size = 1;
    }
    Tile tile{size, {}, {}};
    for (int lane = 0; lane < size; ++lane) {
      tile.sequence[lane] = order[first + lane];
      tile.length[lane] = problem.length(tile.sequence[lane]);
    }
    tiles.push_back(tile);
  }
  return tiles;
}

struct Totals {
  ShardSums counts, first;
};

// One thread's work. Fast is the kind of number tried first, and Exact one that cannot fail.
template <class T, template <class, class> class Pass, template <class> class Fast,
          template <class> class Exact>
class Worker {
 public:
  Worker(const ChainProblem<T>& problem, EmissionModel<T>& model, Totals& totals)
      : problem_(problem), model_(model), totals_(totals) {}

  void run(const Tile& tile, Index shard) {
    const LaneSet done = tile.size > 1                 ? attempt(shared_, tile, shard)
                         : problem_.modes <= kLanes<T> ? attempt(small_, tile, shard)
                                                       : attempt(single_, tile, shard);
    for (int lane = 0; lane < tile.size; ++lane) {
      clear_tail(tile.sequence[lane], tile.length[lane]);
      if constexpr (Fast<T>::kFloor > 0) {
        if (done[lane]) continue;
        const Tile alone{1, {tile.sequence[lane]}, {tile.length[lane]}};
        if constexpr (sizeof(T) < sizeof(double)) {
          if (attempt(in_double_, alone, shard)[0]) continue;
        }
        attempt(exact_, alone, shard);
      }
    }
  }

 private:
  template <class Working, Lanes kLayout, template <class> class Number, bool kOneVector = false>
  using Lazy = std::optional<Pass<T, Layout<Working, kLayout, Number, kOneVector>>>;

  // Runs a tile, and keeps the results of the lanes that it returns.
  template <class L>
  LaneSet attempt(std::optional<Pass<T, L>>& pass, const Tile& tile, Index shard) {
    auto& emissions = emissions_[static_cast<int>(L::kKind)];
    if (!emissions) emissions = model_.for_layout(L::kKind);
    if (!pass) pass.emplace(problem_, *emissions);  // reads denormal probabilities as they are

    [[maybe_unused]] const FlushDenormals flush;
    const LaneSet trusted = pass->run(tile);
    LaneSet possible;
    for (int lane = 0; lane < tile.size; ++lane) {
      if (!trusted[lane]) continue;
      const double log_likelihood = pass->log_likelihood(lane);
      if (problem_.log_likelihood) problem_.log_likelihood(tile.sequence[lane]) = log_likelihood;
      possible[lane] = log_likelihood > -kInfinity<double>;
      if constexpr (std::is_same_v<Pass<T, L>, Smoother<T, L>>) {
        keep_counts(*pass, tile.sequence[lane], lane, shard);
      }
    }
    emissions->close(possible, shard);
    return trusted;
  }

  template <class L>
  void keep_counts(const Smoother<T, L>& smoother, Index sequence, int lane, Index shard) {
    const int modes = problem_.modes;
    for (int i = 0; i < modes; ++i) {
      if (problem_.total_first) totals_.first.shard(shard)[i] += smoother.first_marginal(i, lane);
      if (problem_.counts) {
        T* row = &problem_.counts(sequence, i, 0);
        for (int j = 0; j < modes; ++j) row[j] = smoother.count(i, j, lane);
      }
      if (problem_.total_counts) {
        double* row = totals_.counts.shard(shard) + i * modes;
        for (int j = 0; j < modes; ++j) row[j] += smoother.count(i, j, lane);
      }
    }
  }

  void clear_tail(Index sequence, Index length) const {
    const Index tail = problem_.steps - length;
    if (problem_.marginals)
      std::fill_n(&problem_.marginals(sequence, length, 0), tail * problem_.modes, 0);
    if (problem_.path) std::fill_n(&problem_.path(sequence, length), tail, -1);
  }

  const ChainProblem<T>& problem_;
  EmissionModel<T>& model_;
  Totals& totals_;
  std::unique_ptr<Emissions<T>> emissions_[2];
  Lazy<T, Lanes::sequences, Fast> shared_;
  Lazy<T, Lanes::modes, Fast> single_;
  Lazy<T, Lanes::modes, Fast, true> small_;
  Lazy<double, Lanes::modes, Fast> in_double_;
  Lazy<double, Lanes::modes, Exact> exact_;
};

template <class Worker, class T>
void run_tiles(const ChainProblem<T>& problem, EmissionModel<T>& model) {
  const std::vector<Tile> tiles = cut_into_tiles(problem);
  const Index count = tiles.size(), shards = std::min(count, kMostShards);
  Totals totals{{shards, problem.total_counts ? problem.modes * problem.modes : 0},
                {shards, problem.total_first ? problem.modes : 0}};
  parallel_for(shards, problem.threads, [&] {
    return [&, worker = Worker(problem, model, totals)](Index shard) mutable {
      for (Index tile = shard; tile < count; tile += shards) worker.run(tiles[tile], shard);
    };
  });
  totals.counts.write_total(problem.total_counts.data);
  totals.first.write_total(problem.total_first.data);
}

}  // namespace

template <class T>
void solve(const ChainProblem<T>& problem, EmissionModel<T>& model) {
  if (problem.task == Task::decode) {
    run_tiles<Worker<T, Viterbi, MaxPlus, MaxPlus>>(problem, model);
  } else if (problem.task == Task::filter) {
    run_tiles<Worker<T, Filter, Scaled, Wide>>(problem, model);
  } else if (problem.grad_marginals || problem.grad_counts) {
    run_tiles<Worker<T, Smoother, DualScaled, DualWide>>(problem, model);
  } else {
    run_tiles<Worker<T, Smoother, Scaled, Wide>>(problem, model);
  }
}

template void solve(const ChainProblem<float>&, EmissionModel<float>&);
template void solve(const ChainProblem<double>&, EmissionModel<double>&);

}  // namespace physio_ext::PHYSIO_TARGET
