// A sum of outer products over time, kept apart for each sequence of a tile:
//
//   sum[i, mode, sequence] = sum_t left(t)[i, sequence] × right(t)[mode, sequence]
//
// Transition counts and an emission model's sufficient statistics both have this form. A block of
// steps is summed in registers and a few blocks in the working precision; those partial sums are
// folded into doubles, so the error does not grow with a sequence's length.
#pragma once

#include "common/buffer.h"
#include "forward_backward/layout.h"

namespace physio_ext::PHYSIO_TARGET {

template <class L>
class OuterSum {
  using T = typename L::T;
  using N = typename L::N;

 public:
  OuterSum(L layout, int rows) : layout_(layout), rows_(rows) {
    partial_.reserve(rows * layout.row_size());
    sums_.reserve(rows * layout.plane_size());
  }

  void reset() {
    sums_.clear();
    pending_ = 0;
  }

  // left(t, i) and right(t, v) give numbers. Returns whether it is time to fold.
  template <class Left, class Right>
  bool add(int steps, Left left, Right right) {
    const L layout = layout_;
    constexpr bool kSimple = N::kParts == 1;
    constexpr int kWidest = std::min(L::kMostVectors, kSimple ? 3 : N::kFloor > 0 ? 2 : 1);
    for_register_blocks<kWidest>(layout.vectors(), [&](int v0, auto width) PHYSIO_LAMBDA {
      for_register_blocks<kSimple ? 4 : 2>(rows_, [&](int i0, auto height) PHYSIO_LAMBDA {
        constexpr int kWidth = decltype(width)::value, kHeight = decltype(height)::value;
        N sums[kHeight * kWidth];
        PHYSIO_UNROLL
        for (int cell = 0; cell < kHeight * kWidth; ++cell) sums[cell] = N::zero();
        for (Index t = 0; t < steps; ++t) {
          N columns[kWidth];
          PHYSIO_UNROLL
          for (int v = 0; v < kWidth; ++v) columns[v] = right(t, Index{v0} + v);
          PHYSIO_UNROLL
          for (int i = 0; i < kHeight; ++i) {
            const N factor = left(t, Index{i0} + i);
            PHYSIO_UNROLL
            for (int v = 0; v < kWidth; ++v)
              sums[i * kWidth + v] = multiply_add(factor, columns[v], sums[i * kWidth + v]);
          }
        }
        PHYSIO_UNROLL
        for (int cell = 0; cell < kHeight * kWidth; ++cell) {
          T* row = &partial_[(i0 + cell / kWidth) * layout.row_size()];
          const int v = v0 + cell % kWidth;
          layout.set(row, v, pending_ ? layout.get(row, v) + sums[cell] : sums[cell]);
        }
      });
    });
    return ++pending_ == kBlocksPerFold;
  }

  // Adds value(i, v, partial sum), a plain vector, to the sums.
  template <class Value>
  void fold(Value value) {
    if (!pending_) return;
    for (int i = 0; i < rows_; ++i) {
      for (int v = 0; v < layout_.vectors(); ++v) {
        T values[L::kWidth];
        store(values, value(i, v, layout_.get(&partial_[i * layout_.row_size()], v)));
        for (int lane = 0; lane < L::kWidth; lane += kLanes<double>) {
          double* sums = &sums_[i * layout_.plane_size() + v * L::kWidth + lane];
          store(sums, load(sums) + load_as<double>(values + lane));
        }
      }
    }
    pending_ = 0;
  }

  double operator()(int i, int mode, int sequence) const {
    return sums_[i * layout_.plane_size() + mode * L::kSequences + sequence];
  }

 private:
  static constexpr int kBlocksPerFold = 16;
  L layout_;
  int rows_;
  int pending_ = 0;
  Buffer<T> partial_;
  Buffer<double> sums_;
};

}  // namespace physio_ext::PHYSIO_TARGET
