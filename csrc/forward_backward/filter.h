// The filter: each step's modes given the steps up to it.
//
// The floor (forward.h) adds at most K × floor × r[t-1] to a[t]. That is harmless if it is within
// rounding error of the row's sum and of every mode's next prediction, however improbable the mode.
#pragma once

#include "forward_backward/forward.h"

namespace physio_ext::PHYSIO_TARGET {

template <class Stored, class L>
class Filter : public Forward<Stored, L> {
  using Base = Forward<Stored, L>;
  using Base::block_, Base::layout_, Base::problem_, Base::record, Base::rows_, Base::scale;
  using T = typename L::T;
  using V = typename L::V;
  using N = typename L::N;

 public:
  Filter(const ChainProblem<Stored>& problem, Emissions<Stored>& emissions)
      : Base(problem, emissions) {
    for (int i = 0; i < problem.modes; ++i) {
      for (int j = 0; j < problem.modes; ++j) {
        least_transition_ = std::min<T>(least_transition_, problem.transition(i, j));
      }
    }
  }

  // Returns the lanes whose results are right.
  LaneSet run(const Tile& tile) {
    trusted_.set();
    this->sweep_forward(tile, false, [&](Index first, int count) {
      for (int t = 0; t < count; ++t) {
        T* a = record(first + t);
        const N r = scale(layout_, a);
        for (int v = 0; v < layout_.vectors(); ++v) {
          store(&block_[t * rows_.plane_size() + v * L::kWidth], (layout_.get(a, v) * r).linear());
        }
      }
      scatter_rows(rows_, tile, block_.data(), first, count, problem_.marginals);
      if constexpr (N::kFloor > 0) check(first, count);
    });
    return trusted_;
  }

 private:
  void check(Index first, int count) {
    // The least normalised prediction beside which the invented probability is harmless.
    const auto needed = [&](Index t) {
      const V invented = layout_.modes * this->floor_ * scale(layout_, record(t - 1)).x;
      return invented * scale(layout_, record(t)).x / kEpsilon<T>;
    };
    V most_needed{};
    for (int t = 0; t < count; ++t) most_needed = max(most_needed, needed(first + t));
    // No prediction is below the least transition probability, which nearly always settles it.
    bool settled = true;
    for (int lane = 0; lane < L::kSequences; ++lane)
      settled &= most_needed[lane] < least_transition_;
    if (settled) return;

    const V left = this->steps_left(first);
    for (int t = 0; t < count; ++t) {
      T* a = record(first + t);
      V least = splat<V>(1);
      layout_.multiply(a, this->transition_.data(), layout_.modes, N::zero(),
                       [&](int v, N prediction) {
                         const V inexact = prediction.x > this->unreachable_ ? prediction.x : least;
                         least = min(layout_.padded(inexact, v, 1), least);
                       });
      least = -L::largest(-least) * scale(layout_, a).x;
      const auto harmless = needed(first + t) < least || T(t) >= left;
      for (int lane = 0; lane < L::kSequences; ++lane) {
        if (!harmless[lane]) trusted_.reset(lane);
      }
    }
  }

  T least_transition_ = 1;
  LaneSet trusted_;
};

}  // namespace physio_ext::PHYSIO_TARGET
