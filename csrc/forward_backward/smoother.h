// The smoother: the backward recursion over the records that forward.h leaves.
//
//   b[last] = r[last],  w[t] = e[t] ⊙ b[t] r[t-1],  b[t-1] = A w[t]
//   marginals[t] = a[t] ⊙ b[t],  counts = A ⊙ sum over t of outer(a[t-1], w[t])
//
// The share of the posterior that the floor invented is floor × sum over t of r[t-1] sum(b[t]).
//
// It is also the backward pass. Marginals and counts are the gradient of the log-likelihood with
// respect to log e and log A, so their Jacobian is a Hessian, which is symmetric. The gradient of a
// loss is therefore their derivative in the direction (grad_marginals, grad_counts), and running
// the same recursion on Dual numbers gives that.
#pragma once

#include "forward_backward/forward.h"
#include "forward_backward/outer_sum.h"

namespace physio_ext::PHYSIO_TARGET {

template <class Stored, class L>
class Smoother : public Forward<Stored, L> {
  using Base = Forward<Stored, L>;
  using Base::block_, Base::layout_, Base::problem_, Base::rows_, Base::tile_, Base::transition_;
  using Base::emission_of, Base::record, Base::record_size, Base::scale;
  using T = typename L::T;
  using V = typename L::V;
  using N = typename L::N;

 public:
  Smoother(const ChainProblem<Stored>& problem, Emissions<Stored>& emissions)
      : Base(problem, emissions),
        transposed_(this->parameters(problem.modes,
                                     [&](int j, int i) { return problem.transition(i, j); })),
        carried_(layout_.row_size()),
        joint_(layout_.row_size()),
        counts_(layout_, problem.modes) {}

  // Returns the lanes whose results are right.
  LaneSet run(const Tile& tile) {
    read_gradients(tile);
    this->sweep_forward(tile, true, [](Index, int) {});

    counts_.reset();
    invented_ = V{};
    for (int v = 0; v < layout_.vectors; ++v) layout_.set(carried_.data(), v, N::zero());
    this->sweep_backward([&](Index first, int count) {
      retreat(first, count);
      if (problem_.counts || problem_.total_counts) add_counts(first, count);
      if (problem_.marginals)
        scatter_rows(rows_, tile, block_.data(), first, count, problem_.marginals);
      this->emissions_.absorb(first, count, block_.data());
    });
    fold_counts();

    LaneSet trusted;
    for (int lane = 0; lane < tile.size; ++lane) trusted[lane] = invented_[lane] < kEpsilon<Stored>;
    return trusted;
  }

  // Of the last tile run.
  double count(int from, int to, int lane) const { return counts_(from, to, lane); }
  double first_marginal(int mode, int lane) const { return block_[mode * L::kSequences + lane]; }

 private:
  // What a probability contributes to the outputs: itself, or a gradient in the backward pass.
  PHYSIO_INLINE V output(N probability) const {
    V result = probability.linear() * value_weight_;
    if constexpr (kIsDual<N>) result += probability.slope.linear() * slope_weight_;
    return result;
  }

  void read_gradients(const Tile& tile) {
    T value_weights[L::kSequences] = {}, slope_weights[L::kSequences] = {};
    for (int lane = 0; lane < tile.size; ++lane) {
      const Index b = tile.sequence[lane];
      value_weights[lane] = problem_.grad_log_likelihood ? problem_.grad_log_likelihood(b) : 1;
      if constexpr (kIsDual<N>) {
        // Slopes follow a direction of size 1, so that they underflow no sooner than values do.
        const Stored size = std::max({largest(problem_.grad_marginals, b, tile.length[lane]),
                                      largest(problem_.grad_counts, b, layout_.modes),
                                      std::numeric_limits<Stored>::min()});
        slope_weights[lane] = size;
        this->rate_scale_[lane] = 1.0 / size;
        if (problem_.grad_counts) tilt_transitions(b, 1.0 / size);
      }
    }
    value_weight_ = L::per_sequence(value_weights);
    slope_weight_ = L::per_sequence(slope_weights);
  }

  Stored largest(View<const Stored, 3> array, Index sequence, Index rows) const {
    Stored most = 0;
    for (Index i = 0; array && i < rows; ++i) {
      Stored in_row = 0;
      for (int k = 0; k < layout_.modes; ++k) in_row = max(std::abs(array(sequence, i, k)), in_row);
      most = max(in_row, most);
    }
    return most;
  }

  // Each sequence has its own grad_counts, so with those a tile holds one sequence.
  void tilt_transitions(Index sequence, double rate_scale) {
    const Index row_size = layout_.parameter_row_size();
    for (int i = 0; i < layout_.modes; ++i) {
      for (int j = 0; j < layout_.modes; ++j) {
        const auto entry = layout_.single_parameter(&transition_[i * row_size], j)
                               .tilted(problem_.grad_counts(sequence, i, j) * rate_scale);
        layout_.set_parameter(&transition_[i * row_size], j, entry);
        layout_.set_parameter(&transposed_[j * row_size], i, entry);
      }
    }
  }

  // Goes back through one block. Leaves its outputs in block_, and w in place of e in its records.
  __attribute__((noinline)) void retreat(Index first, int count) {
    const L layout = layout_;
    const V last = this->steps_left(first) - 1;
    const T* later = carried_.data();
    T* joint = joint_.data();
    N normaliser = N::zero();
    V invented{};
    for (int t = count - 1; t >= 0; --t) {
      T* a = record(first + t);
      T* w = emission_of(layout, a);
      const N r = scale(layout, a - record_size());
      // b is zero past a sequence's end, so nothing there reaches a result.
      const N seed = choose(T(t) == last, scale(layout, a), N::zero());
      N sum = N::zero(), sum_b = N::zero();
      layout.multiply(later, transposed_.data(), layout.modes, [&](int v, N b) PHYSIO_LAMBDA {
        b = b + seed;
        layout.set(w, v, layout.get(w, v) * r * b);
        const N marginal = layout.get(a, v) * b;
        layout.set(joint, v, marginal);
        sum = sum + marginal;
        sum_b = sum_b + b;
      });
      if constexpr (N::kFloor > 0) invented += N::kFloor * r.linear() * sum_b.linear();

      // The sum is 1 but for rounding.
      normaliser = L::total(sum).reciprocal();
      Stored* outputs = &block_[t * rows_.plane_size()];
      for (int v = 0; v < layout.vectors; ++v) {
        store(outputs + v * L::kWidth, output(layout.get(joint, v) * normaliser));
      }
      later = w;
    }
    invented_ += L::total(Scaled<V>{invented}).x;
    // Normalising here too keeps rounding from building up in b over a long sequence.
    for (int v = 0; v < layout.vectors; ++v) {
      layout.set(carried_.data(), v, layout.get(later, v) * normaliser);
    }
  }

  __attribute__((noinline)) void add_counts(Index first, int count) {
    const int skipped = first == 0;  // no transition leads to the first step
    const L layout = layout_;
    const Index stride = record_size();
    T* a = record(first + skipped - 1);
    const T* w = emission_of(layout, a) + stride;
    const bool full = counts_.add(
        count - skipped,
        [=](Index t, Index i) PHYSIO_LAMBDA { return layout.mode(a + t * stride, i); },
        [=](Index t, Index v) PHYSIO_LAMBDA { return layout.get(w + t * stride, v); });
    if (full) fold_counts();
  }

  void fold_counts() {
    counts_.fold([&](int i, int v, N sum) {
      return output(sum * layout_.parameter(&transition_[i * layout_.parameter_row_size()], v));
    });
  }

  Buffer<T> transposed_;
  Buffer<T> carried_;  // w of the step after the current block
  Buffer<T> joint_;    // one step's marginals, before they are normalised
  OuterSum<L> counts_;
  V value_weight_, slope_weight_, invented_;
};

}  // namespace physio_ext::PHYSIO_TARGET
