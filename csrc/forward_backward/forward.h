// The forward recursion over one tile, for any layout and any kind of number.
//
//   e[t] = exp(log_emission[t] - peak[t]),  peak[t] = max over modes of log_emission[t]
//   a[t] = ((a[t-1] A) ⊙ e[t] + floor) r[t-1],  r[t] = 1 / sum(a[t])
//   log-likelihood = sum over t of peak[t] + log sum(a[t])
//
// The filter is a[t] r[t]. Normalising a step late lets the sum and the division overlap the next
// matrix product, which is what bounds the speed of a single sequence.
//
// The floor exceeds whatever underflow can take from a step. So the recursion never loses
// probability; it invents a little, and the share of the answer that was invented can be computed
// (filter.h, smoother.h). Where that share passes rounding error, the sequence is run again on
// wider numbers (cpu_solve.cpp). Wide and MaxPlus numbers cannot underflow and have no floor.
//
// Each step leaves a record (a, e, r) for a backward sweep. A tile whose records would pass
// kRecordBytes is cut into chunks: only the state between chunks is kept, and the sweep recomputes
// each chunk's records from it.
#pragma once

#include <array>

#include "common/buffer.h"
#include "forward_backward/emissions.h"

namespace physio_ext::PHYSIO_TARGET {

constexpr Index kRecordBytes = 12 << 20;

// Stored is the type of the problem's arrays; L::T, the working precision, may be wider.
template <class Stored, class L>
class Forward {
 protected:
  using T = typename L::T;
  using V = typename L::V;
  using N = typename L::N;
  using Single = typename L::Single;
  using Rows = Layout<Stored, L::kKind>;  // of the blocks exchanged with the emission model

 public:
  // Of the last tile run.
  double log_likelihood(int lane) const { return log_likelihood_[lane]; }

 protected:
  Forward(const ChainProblem<Stored>& problem, Emissions<Stored>& emissions)
      : problem_(problem),
        emissions_(emissions),
        layout_(problem.modes),
        rows_(problem.modes),
        transition_(
            parameters(problem.modes, [&](int i, int j) { return problem.transition(i, j); })),
        initial_(parameters(1, [&](int, int j) { return problem.initial(j); })),
        block_(kBlock * rows_.plane_size()),
        rates_(kIsDual<N> ? kBlock * rows_.plane_size() : 0) {
    if constexpr (N::kFloor > 0) choose_floor();
  }

  // A matrix of parameter rows. The binding admits slightly negative entries, for gradcheck.
  template <class Entry>
  Buffer<T> parameters(int count, Entry entry) const {
    Buffer<T> matrix(count * layout_.parameter_row_size());
    for (int i = 0; i < count; ++i) {
      for (int j = 0; j < layout_.parameter_plane_size(); ++j) {
        const T value = j < layout_.modes ? std::max<T>(entry(i, j), 0) : 0;
        layout_.set_parameter(&matrix[i * layout_.parameter_row_size()], j, Single::from(value));
      }
    }
    return matrix;
  }

  // A record is the row a, the row e and the number r. record(t - 1) exists for a chunk's first t.
  Index record_size() const { return 2 * layout_.row_size() + N::kParts * L::kWidth; }
  T* record(Index t) const { return &records_[(t - chunk_start_ + 1) * record_size()]; }
  static T* emission_of(L layout, T* record) { return record + layout.row_size(); }
  static T* scale_of(L layout, T* record) { return record + 2 * layout.row_size(); }
  PHYSIO_INLINE static N scale(L layout, T* record) {
    return L::load_number(scale_of(layout, record), L::kWidth);
  }

  // For each lane, how many of a block's steps precede the sequence's end; capped, to fit a float.
  V steps_left(Index first) const {
    T left[L::kSequences];
    for (int lane = 0; lane < L::kSequences; ++lane) {
      left[lane] = tile_.steps_within(lane, first, kBlock + 1);
    }
    return L::per_sequence(left);
  }

  // Runs forwards over a tile, calling visit(first, count) while a block's records exist.
  template <class Visit>
  void sweep_forward(const Tile& tile, bool will_return, Visit visit) {
    tile_ = tile;
    emissions_.open(tile);
    log_likelihood_.fill(0);
    const Index length = tile.length[0];
    const Index most_blocks = will_return ? kRecordBytes / (kBlock * record_size() * sizeof(T)) : 1;
    chunk_size_ = kBlock * std::min(most_blocks, divide_up<Index>(length, kBlock));
    records_.reserve((chunk_size_ + 1) * record_size());
    if (will_return) checkpoints_.reserve(divide_up(length, chunk_size_) * record_size());

    // Before the first step the chain is in one state, whose row of transitions is `initial`.
    chunk_start_ = 0;
    const N one = L::splat_number(Single::from(1));
    std::fill_n(record(-1), record_size(), 0);
    layout_.set(record(-1), 0, one);
    L::store_number(scale_of(layout_, record(-1)), L::kWidth, one);

    for (Index first = 0; first < length; first += kBlock) {
      if (first == chunk_start_ + chunk_size_) {
        std::copy_n(record(first - 1), record_size(), records_.data());
        chunk_start_ = first;
      }
      if (will_return && first == chunk_start_) {
        std::copy_n(record(first - 1), record_size(), checkpoint(first));
      }
      const int count = tile.steps_within(0, first, kBlock);
      advance(first, count);
      add_log_likelihood(first, count);
      visit(first, count);
    }
  }

  // After sweep_forward, calls visit(first, count) for each block from the last to the first.
  template <class Visit>
  void sweep_backward(Visit visit) {
    for (Index first = (tile_.length[0] - 1) / kBlock * kBlock; first >= 0; first -= kBlock) {
      if (first < chunk_start_) {
        chunk_start_ -= chunk_size_;
        std::copy_n(checkpoint(chunk_start_), record_size(), records_.data());
        for (Index t = chunk_start_; t <= first; t += kBlock) advance(t, kBlock);
      }
      visit(first, tile_.steps_within(0, first, kBlock));
    }
  }

  const ChainProblem<Stored>& problem_;
  Emissions<Stored>& emissions_;
  const L layout_;
  const Rows rows_;
  Buffer<T> transition_, initial_;
  Buffer<Stored> block_;  // log-densities going forwards; then free for a block of results
  Tile tile_;
  T floor_ = N::kFloor;
  T unreachable_ = -1;  // a prediction up to this is exact, and gets no floor
  // Dual numbers follow the direction grad_marginals × rate_scale_.
  V rate_scale_{};

 private:
  T* checkpoint(Index first) const { return &checkpoints_[first / chunk_size_ * record_size()]; }

  // A mode that the chain's zeros make unreachable must keep probability 0, so in such a chain a
  // prediction of 0 gets no floor. The floor is then raised until no prediction can underflow to 0.
  void choose_floor() {
    T least = 1;
    for (int i = -1; i < layout_.modes; ++i) {
      for (int j = 0; j < layout_.modes; ++j) {
        const T probability = i < 0 ? problem_.initial(j) : problem_.transition(i, j);
        if (probability > 0) {
          least = std::min(least, probability);
        } else {
          unreachable_ = 0;
        }
      }
    }
    if (unreachable_ == 0) floor_ = std::max(floor_, 2 * std::numeric_limits<T>::min() / least);
  }

  // Writes the records of one block.
  __attribute__((noinline)) void advance(Index first, int count) {
    const bool rules_out = emissions_.fill(first, count, block_.data());
    if (kIsDual<N> && problem_.grad_marginals) {
      gather_rows(rows_, tile_, problem_.grad_marginals, first, count, rates_.data());
    }
    const L layout = layout_;
    const Index stride = record_size(), block_stride = rows_.plane_size();
    const V floor = splat<V>(floor_), unreachable = splat<V>(unreachable_);
    T* a = record(first);
    N r = scale(layout, a - stride);
    for (int t = 0; t < count; ++t, a += stride) {
      T* e = emission_of(layout, a);
      peaks_[t] = write_emission(layout, t * block_stride, e);
      const bool starting = first + t == 0;
      N sum = N::zero();
      layout.multiply(a - stride, (starting ? initial_ : transition_).data(),
                      starting ? 1 : layout.modes, N::zero(),
                      [&](Index v, N prediction) PHYSIO_LAMBDA {
                        N lift = N::zero();
                        if constexpr (N::kFloor > 0)
                          lift = N::from(prediction.linear() > unreachable ? floor : V{});
                        const N joint = multiply_add(prediction, layout.get(e, v), lift) * r;
                        layout.set(a, v, joint);
                        sum = sum + joint;
                        // The next block's records, while this loop leaves the memory bus idle.
                        __builtin_prefetch(a + kBlock * stride + v * 2 * L::kWidth, 1, 2);
                      });
      // A mode that its density rules out gives its floor back.
      for (int v = 0; N::kFloor > 0 && rules_out && v < layout.vectors(); ++v) {
        const V log_density = load_as<T>(&block_[t * block_stride + v * L::kWidth]);
        layout.set(a, v, choose(log_density == -kInfinity<T>, N::zero(), layout.get(a, v)));
      }
      sums_[t] = sum = L::total(sum);
      r = sum.reciprocal();
      L::store_number(scale_of(layout, a), L::kWidth, r);
    }
  }

  // Writes the row e for one step of the block, and returns its peak.
  PHYSIO_INLINE V write_emission(L layout, Index offset, T* e) const {
    const auto log_density = [&](int v) PHYSIO_LAMBDA {
      return layout.padded(load_as<T>(&block_[offset + v * L::kWidth]), v, -kInfinity<T>);
    };
    // A finite peak, so that a step that no mode can explain gives e = 0 and not NaN.
    V peak = splat<V>(std::numeric_limits<T>::lowest());
    for (int v = 0; v < layout.vectors(); ++v) peak = max(log_density(v), peak);
    peak = L::largest(peak);
    for (int v = 0; v < layout.vectors(); ++v) {
      N density = N::from_log(log_density(v) - peak);
      if constexpr (kIsDual<N>) {
        density = density.tilted(load_as<T>(&rates_[offset + v * L::kWidth]) * rate_scale_);
      }
      layout.set(e, v, density);
    }
    return peak;
  }

  // The block's sums are multiplied, so that one logarithm serves for all of them.
  void add_log_likelihood(Index first, int count) {
    const V left = steps_left(first);
    V logs{}, exponent{}, mantissa = splat<V>(1);
    for (int t = 0; t < count; ++t) {
      const auto within = T(t) < left;
      if constexpr (kIsMaxPlus<N>) {
        logs += within ? peaks_[t] + sums_[t].log : V{};
      } else {
        const Wide<V> sum = sums_[t].wide();
        logs += peaks_[t];
        mantissa *= within ? sum.mantissa : splat<V>(1);
        exponent += within ? sum.exponent : V{};
      }
    }
    for (int lane = 0; lane < tile_.size; ++lane) {
      log_likelihood_[lane] +=
          logs[lane] + exponent[lane] * kLn2 + std::log(double{mantissa[lane]});
    }
  }

  Buffer<Stored> rates_;
  Buffer<T> records_, checkpoints_;
  Index chunk_start_ = 0, chunk_size_ = 0;
  V peaks_[kBlock];
  N sums_[kBlock];
  std::array<double, L::kSequences> log_likelihood_;
};

}  // namespace physio_ext::PHYSIO_TARGET
