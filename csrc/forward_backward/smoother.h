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
  using Rows = typename Base::Rows;

 public:
  Smoother(const ChainProblem<Stored>& problem, Emissions<Stored>& emissions)
      : Base(problem, emissions),
        transposed_(this->parameters(problem.modes,
                                     [&](int j, int i) { return problem.transition(i, j); })),
        carried_(layout_.row_size()),
        counts_(layout_, problem.modes) {}

  // Returns the lanes whose results are right.
  LaneSet run(const Tile& tile) {
    read_gradients(tile);
    this->sweep_forward(tile, true, [](Index, int) {});

    counts_.reset();
    invented_ = V{};
    for (int v = 0; v < layout_.vectors(); ++v) layout_.set(carried_.data(), v, N::zero());
    this->sweep_backward([&](Index first, int count) {
      retreat(first, count);
      if (problem_.counts || problem_.total_counts) add_counts(first, count);
      if (problem_.marginals) write_marginals(first, count);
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
  struct Weights {
    V value, slope;

    // What a probability contributes to the outputs: itself, or a gradient in the backward pass.
    PHYSIO_INLINE V output(N probability) const {
      V result = probability.linear() * value;
      if constexpr (kIsDual<N>) result += probability.slope.linear() * slope;
      return result;
    }
  };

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
        if (problem_.grad_counts) tilt_transitions(b, 1.0 / size);
      }
    }
    weights_ = {L::per_sequence(value_weights), L::per_sequence(slope_weights)};
    this->rate_scale_ = Scaled<V>{weights_.slope}.reciprocal().x;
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
    const Index stride = record_size(), block_stride = rows_.plane_size();
    const Weights weights = weights_;
    const T floor = this->floor_;
    T* a = record(first + count - 1);
    N sum = N::zero();
    V invented{};
    for (int t = count - 1; t >= 0; --t, a -= stride) {
      T* w = emission_of(layout, a);
      Stored* outputs = &block_[t * block_stride];
      const N r = scale(layout, a - stride);
      // b is zero past a sequence's end, so nothing there reaches a result.
      const N seed = choose(T(t) == last, scale(layout, a), N::zero());
      V sum_b{};
      sum = N::zero();
      layout.multiply(later, transposed_.data(), layout.modes, seed,
                      [&](Index v, N b) PHYSIO_LAMBDA {
                        layout.set(w, v, layout.get(w, v) * r * b);
                        const N marginal = layout.get(a, v) * b;
                        store(outputs + v * L::kWidth, weights.output(marginal));
                        sum = sum + marginal;
                        sum_b += b.linear();
                        // The processor does not foresee records read in reverse.
                        __builtin_prefetch(a - 3 * stride + v * 2 * L::kWidth);
                      });
      if constexpr (N::kFloor > 0) invented += floor * r.linear() * sum_b;
      later = w;
    }
    invented_ += L::total(Scaled<V>{invented}).x;

    // The marginals sum to 1 but for rounding, which would build up in b over a long sequence.
    const N normaliser = L::total(sum).reciprocal();
    for (int v = 0; v < layout.vectors(); ++v) {
      layout.set(carried_.data(), v, layout.get(later, v) * normaliser);
    }
  }

  void write_marginals(Index first, int count) {
    // Within a block, rounding could still lift a probability just past 1.
    if (!problem_.grad_log_likelihood) {
      for (Index i = 0; i < count * rows_.plane_size(); i += Rows::kWidth) {
        store(&block_[i], min(load(&block_[i]), splat<Vec<Stored>>(1)));
      }
    }
    scatter_rows(rows_, tile_, block_.data(), first, count, problem_.marginals);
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
      return weights_.output(sum *
                             layout_.parameter(&transition_[i * layout_.parameter_row_size()], v));
    });
  }

  Buffer<T> transposed_;
  Buffer<T> carried_;  // w of the step after the current block
  OuterSum<L> counts_;
  Weights weights_;
  V invented_;
};

}  // namespace physio_ext::PHYSIO_TARGET
