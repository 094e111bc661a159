// The most probable path: the forward recursion on MaxPlus numbers, then a walk back.
//
// No back-pointers are stored. Along the one path that matters, finding each step's best
// predecessor again costs K operations, against the forward step's K².
#pragma once

#include "forward_backward/forward.h"

namespace physio_ext::PHYSIO_TARGET {

template <class T, class L>
class Viterbi : public Forward<T, L> {
  using Base = Forward<T, L>;
  using Base::layout_, Base::problem_;

 public:
  Viterbi(const ChainProblem<T>& problem, Emissions<T>& emissions) : Base(problem, emissions) {}

  // Returns the lanes whose results are right: all, since logarithms do not underflow.
  LaneSet run(const Tile& tile) {
    this->sweep_forward(tile, true, [](Index, int) {});
    this->sweep_backward([&](Index first, int count) {
      // Lanes innermost: their walks are independent, so they overlap in the processor.
      for (Index t = first + count - 1; t >= first; --t) {
        for (int lane = 0; lane < tile.size && t < tile.length[lane]; ++lane) {
          Index* step = &problem_.path(tile.sequence[lane], t);
          if (this->log_likelihood(lane) == -kInfinity<double>) {
            *step = -1;
          } else {
            *step = best_mode(this->record(t) + lane, t + 1 < tile.length[lane] ? step[1] : -1);
          }
        }
      }
    });
    return LaneSet().set();
  }

 private:
  // The best mode to be in before `next`, or at the end if `next` is -1. Ties go to the first.
  Index best_mode(const T* scores, Index next) const {
    Index best = 0;
    T best_score = -kInfinity<T>;
    for (Index mode = 0; mode < layout_.modes; ++mode) {
      T score = scores[mode * L::kSequences];
      if (next >= 0) score += this->transition_[mode * layout_.parameter_row_size() + next];
      best = score > best_score ? mode : best;
      best_score = max(score, best_score);
    }
    return best;
  }
};

}  // namespace physio_ext::PHYSIO_TARGET
