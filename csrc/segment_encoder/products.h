// The two products of a convolution, on blocks [time, channel] of vectors, a segment in each lane.
//
// In that layout the window of an output is `terms` consecutive vectors, and the next output's
// window starts `step` vectors later.
#pragma once

#include "common/buffer.h"
#include "common/simd.h"

namespace physio_ext::PHYSIO_TARGET {

// Outputs worked on at a time. With 8 channels, a block's buffers stay in the first-level cache.
constexpr int kPositions = 48;
// `convolve` works on this many outputs at once, so buffers need room to round up to it.
constexpr int kTogether = 3;

// out[t × out_step + o] = sum over m of weights[m, o] × in[t × step + m]
template <class T>
void convolve(int count, const Vec<T>* in, Index step, Index terms, const T* weights, int outputs,
              Vec<T>* out, Index out_step) {
  for_register_blocks<4>(outputs, [&](Index first, auto size) PHYSIO_LAMBDA {
    constexpr int kSize = decltype(size)::value;
    for (Index t = 0; t < count; t += kTogether) {
      Vec<T> sums[kTogether][kSize] = {};
      const Vec<T>* window = in + t * step;
      const T* row = weights + first;
      for (Index m = 0; m < terms; ++m, row += outputs) {
        PHYSIO_UNROLL
        for (int o = 0; o < kSize; ++o) {
          PHYSIO_UNROLL
          for (int i = 0; i < kTogether; ++i) sums[i][o] += row[o] * window[i * step + m];
        }
      }
      PHYSIO_UNROLL
      for (int cell = 0; cell < kTogether * kSize; ++cell) {
        out[(t + cell / kSize) * out_step + first + cell % kSize] =
            sums[cell / kSize][cell % kSize];
      }
    }
  });
}

// sums[m, o] += sum over t of in[t × step + m] × gradient[t, o]
template <class V>
void correlate(int count, const V* in, Index step, int terms, const V* gradient, int outputs,
               V* sums) {
  for_register_blocks<4>(outputs, [&](Index first, auto width) PHYSIO_LAMBDA {
    for_register_blocks<3>(terms, [&](Index term, auto height) PHYSIO_LAMBDA {
      constexpr int kWidth = decltype(width)::value, kHeight = decltype(height)::value;
      V cells[kHeight][kWidth] = {};
      const V *window = in + term, *row = gradient + first;
      for (int t = 0; t < count; ++t, window += step, row += outputs) {
        PHYSIO_UNROLL
        for (int o = 0; o < kWidth; ++o) {
          const V factor = row[o];
          PHYSIO_UNROLL
          for (int m = 0; m < kHeight; ++m) cells[m][o] += window[m] * factor;
        }
      }
      PHYSIO_UNROLL
      for (int cell = 0; cell < kHeight * kWidth; ++cell) {
        sums[(term + cell / kWidth) * outputs + first + cell % kWidth] +=
            cells[cell / kWidth][cell % kWidth];
      }
    });
  });
}

}  // namespace physio_ext::PHYSIO_TARGET
