// A small LSTM on a small batch (problem.h), where a library's set-up outweighs the arithmetic.
//
// Units lie across the lanes, and the four gates of a vector of units are summed together, in T.
// A job is one sequence, through every layer.
#include <vector>

#include "common/buffer.h"
#include "common/simd.h"
#include "common/threads.h"
#include "lstm/cell.h"
#include "lstm/problem.h"

namespace physio_ext {
namespace PHYSIO_TARGET {
namespace {

constexpr int kGates = 4;

// One direction of one layer.
template <class T>
class Direction {
  using V = Vec<T>;

 public:
  // Takes its parameters from `next`, and moves that on.
  Direction(Index inputs, Index units, const T*& next)
      : inputs_(inputs),
        units_(units),
        rows_(inputs + units + 1),
        weights_(round_up<Index>(units, kLanes<T>) * rows_ * kGates) {
    const auto take = [&](Index first_row, Index count) {
      for (int gate = 0; gate < kGates; ++gate) {
        for (Index unit = 0; unit < units; ++unit) {
          T* to = at(unit / kLanes<T>, first_row) + gate * kLanes<T> + unit % kLanes<T>;
          for (Index row = 0; row < count; ++row) to[row * kGates * kLanes<T>] += *next++;
        }
      }
    };
    take(0, inputs);
    take(inputs, units);
    take(inputs + units, 1);
    take(inputs + units, 1);
  }

  // Reads rows of `inputs` values and writes the first half of rows of 2H; a `step` of -1 goes
  // back in time. `state` has room for three padded rows of units.
  void run(Index length, Index step, const T* in, T* out, T* state) const {
    const Index padded = round_up<Index>(units_, kLanes<T>);
    std::fill_n(state, 2 * padded, 0);
    T *cells = state, *before = state + padded, *after = state + 2 * padded;
    for (Index t = step > 0 ? 0 : length - 1; t >= 0 && t < length; t += step) {
      for (Index first = 0; first < padded; first += kLanes<T>) {
        const T* weights = at(first / kLanes<T>, 0);
        V gates[kGates], recurrent[kGates] = {};
        for (int gate = 0; gate < kGates; ++gate) {
          gates[gate] = load(weights + ((rows_ - 1) * kGates + gate) * kLanes<T>);
        }
        add_products(in + t * inputs_, inputs_, weights, gates);
        add_products(before, units_, at(first / kLanes<T>, inputs_), recurrent);
        for (int gate = 0; gate < kGates; ++gate) gates[gate] += recurrent[gate];
        V cell = load(cells + first);
        store(after + first, lstm_step(gates, cell));
        store(cells + first, cell);
      }
      std::copy_n(after, units_, out + t * 2 * units_);
      std::swap(before, after);
    }
  }

 private:
  // Weights are [vector of units, row, gate, lane]. The rows are inputs, units and the bias.
  T* at(Index vector, Index row) const {
    return &weights_[(vector * rows_ + row) * kGates * kLanes<T>];
  }

  PHYSIO_INLINE static void add_products(const T* values, Index count, const T* weights, V* sums) {
    for (Index i = 0; i < count; ++i) {
      PHYSIO_UNROLL
      for (int gate = 0; gate < kGates; ++gate)
        sums[gate] += values[i] * load(weights + (i * kGates + gate) * kLanes<T>);
    }
  }

  Index inputs_, units_, rows_;
  Buffer<T> weights_;
};

}  // namespace
}  // namespace PHYSIO_TARGET

template <Isa, class T>
void lstm(const LstmProblem<T>& problem) {
  using namespace PHYSIO_TARGET;
  const Index length = problem.x.size[1], channels = problem.x.size[2],
              units = problem.output.size[2] / 2;
  std::vector<Direction<T>> directions;
  const T* next = problem.parameters.data;
  for (int i = 0; i < 2 * problem.layers; ++i)
    directions.emplace_back(i < 2 ? channels : 2 * units, units, next);

  parallel_for(problem.x.size[0], problem.threads, [&] {
    return [&, in = Buffer<T>(length * std::max(channels, 2 * units)),
            state = Buffer<T>(3 * (units + kLanes<T>))](Index b) {
      [[maybe_unused]] const FlushDenormals flush;
      for (Index t = 0; t < length; ++t) {
        for (Index c = 0; c < channels; ++c) in[t * channels + c] = problem.x(b, t, c);
      }
      T* out = &problem.output(b, 0, 0);
      for (int layer = 0; layer < problem.layers; ++layer) {
        if (layer > 0) std::copy_n(out, length * 2 * units, in.data());
        directions[2 * layer].run(length, 1, in.data(), out, state.data());
        directions[2 * layer + 1].run(length, -1, in.data(), out + units, state.data());
      }
    };
  });
}

template void lstm<PHYSIO_TARGET::kIsa>(const LstmProblem<float>&);
template void lstm<PHYSIO_TARGET::kIsa>(const LstmProblem<double>&);

}  // namespace physio_ext
