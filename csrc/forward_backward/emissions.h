// All that the recursion knows of an emission model.
//
// Work goes by tiles, which are sequences that share SIMD vectors, and within a tile by blocks of
// steps. Blocks are exchanged as rows (layout.h), so nothing of size [B,T,K] need exist.
#pragma once

#include <bitset>
#include <memory>

#include "common/interleave.h"
#include "forward_backward/layout.h"
#include "forward_backward/problem.h"

namespace physio_ext::PHYSIO_TARGET {

// The most steps in a block: enough to pay for a virtual call, few enough to stay in cache.
constexpr int kBlock = 32;
constexpr int kMostInTile = kLanes<float>;

// Sequences of a batch, longest first. Several lie across the lanes; one alone has its modes there.
struct Tile {
  int size;
  Index sequence[kMostInTile];
  Index length[kMostInTile];  // 0 past `size`

  // How many steps of a block belong to the sequence in this lane.
  int steps_within(int lane, Index first, int count) const {
    return std::clamp<Index>(length[lane] - first, 0, count);
  }
};

using LaneSet = std::bitset<kMostInTile>;

// One thread's view of the model, for one layout.
template <class T>
class Emissions {
 public:
  virtual ~Emissions() = default;

  // Starts a tile. A sequence that `close` left out may come again in another.
  virtual void open(const Tile& tile) = 0;
  // Writes the log-densities of a block: 0 where a step has no evidence or is past a length.
  // `rows` has room for kBlock steps. Returns whether the block rules any mode out, with -inf.
  virtual bool fill(Index first, int count, T* rows) = 0;
  // Takes a block's smoothed marginals or, in the backward pass, the gradient of its log-densities.
  virtual void absorb(Index /*first*/, int /*count*/, const T* /*rows*/) {}
  // Adds what was absorbed from these lanes to the sums of a shard (threads.h).
  virtual void close(LaneSet /*keep*/, Index /*shard*/) {}
};

template <class T>
class EmissionModel {
 public:
  virtual ~EmissionModel() = default;
  virtual std::unique_ptr<Emissions<T>> for_layout(Lanes lanes) = 0;
};

template <class T>
void solve(const ChainProblem<T>& problem, EmissionModel<T>& model);

// Copies a block of an array [B,T,K] into rows; 0 past a length.
template <class L, class T>
void gather_rows(L layout, const Tile& tile, View<const T, 3> from, Index first, int count,
                 T* rows) {
  // Steps that follow one another evenly, here and in `rows`, are copied as one run.
  const bool even = from.stride[1] == layout.modes * from.stride[2] &&
                    layout.plane_size() == layout.modes * L::kSequences;
  const int run = even ? count : 1;
  for (int t = 0; t < count; t += run) {
    const T* starts[L::kSequences];
    Index sizes[L::kSequences];
    for (int lane = 0; lane < L::kSequences; ++lane) {
      starts[lane] = &from(tile.sequence[lane], first + t, 0);
      sizes[lane] = tile.steps_within(lane, first + t, run) * layout.modes;
    }
    interleave<L::kSequences>(starts, sizes, from.stride[2], run * layout.modes, T{},
                              rows + t * layout.plane_size());
  }
}

// Copies a block of rows to a contiguous array [B,T,K], as far as each length.
template <class L, class T>
void scatter_rows(L layout, const Tile& tile, const T* rows, Index first, int count,
                  View<T, 3> to) {
  T* starts[L::kSequences];
  Index sizes[L::kSequences];
  for (int lane = 0; lane < L::kSequences; ++lane) {
    starts[lane] = &to(tile.sequence[lane], first, 0);
    sizes[lane] = tile.steps_within(lane, first, count) * layout.modes;
  }
  if constexpr (L::kKind == Lanes::sequences) return deinterleave(rows, sizes, starts);

  // Whole vectors, while their padding still lands on steps that are yet to be written.
  const Index plane = layout.plane_size();
  Index done = 0;
  for (; done + plane <= sizes[0]; done += layout.modes, rows += plane) {
    Index k = 0;
    do store(starts[0] + done + k, load(rows + k));
    while ((k += L::kWidth) < plane);
  }
  for (; done < sizes[0]; done += layout.modes, rows += plane) {
    for (int k = 0; k < layout.modes; ++k) starts[0][done + k] = rows[k];
  }
}

}  // namespace physio_ext::PHYSIO_TARGET
