// The small matrix product under the convolutions and attention.
//
// A panel is a matrix two vectors wide, stored row after row.
#pragma once

#include "common/interleave.h"
#include "common/rows.h"

namespace physio_ext::PHYSIO_TARGET {

constexpr int kVectors = 2;
template <class T>
constexpr int kPanel = kVectors * kLanes<T>;

// One sum over 512 terms measured up to ten times the error of torch's convolution.
constexpr Index kTermsInRun = 64;

// A matrix of scalars with any strides.
template <class T>
struct Matrix {
  T* data;
  Index row_stride, column_stride;

  PHYSIO_INLINE T& operator()(Index row, Index column) const {
    return data[row * row_stride + column * column_stride];
  }
  PHYSIO_INLINE Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// Calls finish(offset, v, sums) for vector v of each row of the panel a b, where a is [rows, terms]
// and b is a panel. `offset` is that vector's place in a panel.
template <class T, class Finish>
PHYSIO_INLINE void multiply_then(int rows, Index terms, Matrix<const T> a, const T* b,
                                 Finish finish) {
  for_register_blocks<6>(rows, [&](Index first, auto size) PHYSIO_LAMBDA {
    constexpr int kRows = decltype(size)::value;
    Vec<T> sums[kRows * kVectors], earlier[kRows * kVectors];
    for (Index k = 0;;) {
      const Index begin = k, end = std::min(k + kTermsInRun, terms);
      PHYSIO_UNROLL
      for (Vec<T>& sum : sums) sum = Vec<T>{};
      for (; k < end; ++k) {
        PHYSIO_UNROLL
        for (int cell = 0; cell < kRows * kVectors; ++cell) {
          sums[cell] +=
              a(first + cell / kVectors, k) * load(b + k * kPanel<T> + cell % kVectors * kLanes<T>);
        }
      }
      if (begin > 0) {
        PHYSIO_UNROLL
        for (int cell = 0; cell < kRows * kVectors; ++cell) sums[cell] += earlier[cell];
      }
      if (end == terms) break;
      PHYSIO_UNROLL
      for (int cell = 0; cell < kRows * kVectors; ++cell) earlier[cell] = sums[cell];
      asm("" : "+m"(earlier));  // in memory, which leaves the registers to the sums
    }
    PHYSIO_UNROLL
    for (int cell = 0; cell < kRows * kVectors; ++cell) {
      finish(first * kPanel<T> + cell * kLanes<T>, cell % kVectors, sums[cell]);
    }
  });
}

// out (+)= a b, where out is a panel too.
template <bool kAdd, class T>
__attribute__((noinline)) void multiply(int rows, Index terms, Matrix<const T> a, const T* b,
                                        T* out) {
  multiply_then(rows, terms, a, b, [out](Index offset, int, Vec<T> sums) PHYSIO_LAMBDA {
    store(out + offset, kAdd ? load(out + offset) + sums : sums);
  });
}

// panel[k, i] = from(i, k), for i < count and k < depth. Columns from `count` on are 0.
template <class T>
void to_panel(Matrix<const T> from, Index count, Index depth, T* panel) {
  for (int first = 0; first < kPanel<T>; first += kLanes<T>) {
    T* to = panel + first;
    const Index left = std::clamp<Index>(count - first, 0, kLanes<T>);
    if (from.column_stride == 1 && left == kLanes<T> && depth >= kLanes<T>) {
      for (Index next = 0; next < depth; next += kLanes<T>) {
        const Index k = std::min(next, depth - kLanes<T>);  // the last square overlaps
        Vec<T> square[kLanes<T>];
        PHYSIO_UNROLL
        for (int i = 0; i < kLanes<T>; ++i)
          square[i] = load(from.data + (first + i) * from.row_stride + k);
        transpose<T>(square);
        PHYSIO_UNROLL
        for (int i = 0; i < kLanes<T>; ++i) store(to + (k + i) * kPanel<T>, square[i]);
      }
    } else {
      for (Index k = 0; k < depth; ++k) {
        store(to + k * kPanel<T>, from_lanes<T>([&](int i) PHYSIO_LAMBDA {
                return i < left ? from(first + i, k) : 0;
              }));
      }
    }
  }
}

// to(i, k) = panel[k, i], for i < count and k < depth.
template <class T>
void from_panel(const T* panel, Index count, Index depth, Matrix<T> to) {
  for (int first = 0; first < std::min<Index>(count, kPanel<T>); first += kLanes<T>) {
    const T* from = panel + first;
    const Index left = std::min<Index>(count - first, kLanes<T>);
    Index k = 0;
    for (; to.column_stride == 1 && left == kLanes<T> && k + kLanes<T> <= depth; k += kLanes<T>) {
      Vec<T> square[kLanes<T>];
      PHYSIO_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) square[i] = load(from + (k + i) * kPanel<T>);
      transpose<T>(square);
      PHYSIO_UNROLL
      for (int i = 0; i < kLanes<T>; ++i)
        store(to.data + (first + i) * to.row_stride + k, square[i]);
    }
    for (; k < depth; ++k) {
      for (int i = 0; i < left; ++i) to(first + i, k) = from[k * kPanel<T> + i];
    }
  }
}

}  // namespace physio_ext::PHYSIO_TARGET
