// How a stage (problem.h) is cut into pieces that fit in a block's shared memory.
//
// A piece is `span` rows of one segment. A row is a position of z, with the `stride` activations
// that start there. Backwards, those activations also take gradient from `halo` rows before the
// piece, which it computes again, so pieces are independent. A stage without a weight counts as
// having one tap and no outputs.
#pragma once

#include "segment_encoder/problem.h"
#include "segment_encoder/products.cuh"

namespace physio_ext::cuda {

struct Piece {
  Index segment, first;
  int count;
};

template <class T>
struct Stage : StageProblem<T> {
  explicit Stage(const StageProblem<T>& problem) : StageProblem<T>(problem) {
    gain_taps = problem.gain.size[1];
    channels = problem.samples ? problem.gain.size[0] : problem.stored.size[2];
    length = problem.samples
                 ? convolved_length(problem.samples.size[1], gain_taps, problem.source_stride) / 2
                 : problem.stored.size[1];
    outputs = problem.weight.size[0];
    taps = problem.weight ? problem.weight.size[2] : 1;
    if (!problem.weight) this->stride = 1;
    positions = convolved_length(length, taps, this->stride);
    rows = problem.backward ? divide_up<Index>(length, this->stride) : positions;
    halo = round_up((taps - 1) / this->stride, 2);
    choose_span();
  }

  PHYSIO_INLINE Index pieces() const { return this->segments * pieces_in_segment; }
  PHYSIO_INLINE Piece piece(Index segment, Index index) const {
    return {segment, index * span, int(min<Index>(rows - index * span, span))};
  }

  // A block's sums. Forwards they are those of z and of its square [2,O]. Backwards they are the
  // gradients of gain [taps,C], shift [C] and weight [O,taps,C].
  PHYSIO_INLINE int source_sums() const { return this->gain ? (gain_taps + 1) * channels : 0; }
  PHYSIO_INLINE int sums_size() const {
    if (this->backward) return source_sums() + outputs * taps * channels;
    return this->moments ? 2 * outputs : 0;
  }

  Index length, positions, rows;  // of the activations, of z, and to be dealt out
  Index pieces_in_segment;
  int channels, outputs, taps, gain_taps, span, halo;

  // Shared memory starts with the room for `add_up`. These are in units of T.
  struct {
    Index activations, z, samples, winners, bytes;
  } layout;

  // Scratch memory. The last axis of each kind of weight is padded with zeros.
  T* first_layer;  // [gain_taps + 1, C]: the gain and then the shift, with `samples`
  T* by_output;    // [taps,C,O]
  T* by_channel;   // [taps,O,C], backwards
  double* parts;   // [blocks, sums_size]

 private:
  void lay_out() {
    const Index stride = this->stride;
    const Index activations = (span + halo - 1) * stride + std::max<Index>(taps, stride);
    const Index values = activations * pitch_of(channels);
    const Index samples = 2 * activations * this->source_stride + gain_taps + kMostSums;
    layout.activations = kThreads * kMostSums;
    layout.z = layout.activations + values;
    layout.samples = layout.z + (outputs ? Index{span + halo} * pitch_of(outputs) : 0);
    layout.winners = layout.samples + (this->samples ? samples : 0);
    layout.bytes = layout.winners * sizeof(T) + (this->samples ? values : 0);
  }

  // As long as gives each thread one turn at a convolution, and lets four blocks share an H100's
  // multiprocessor. A wide layer takes more memory rather than have pieces that are mostly halo.
  void choose_span() {
    constexpr Index kUsualBytes = 56 << 10, kShortSpan = 32;
    span = std::max<Index>(kThreads * kRows - halo - round_up(taps, 2), kShortSpan);
    span = std::min(Index{span}, round_up<Index>(rows, 2));
    for (lay_out(); layout.bytes > (span > kShortSpan ? kUsualBytes : kMostSharedBytes);
         lay_out()) {
      if ((span -= 2) > 0) continue;
      throw std::invalid_argument(
          "a layer of " + std::to_string(std::max(channels, outputs)) +
          " filters is too large, with its taps and stride, for the segment encoder's CUDA kernel; "
          "px.backend('reference') runs it");
    }
    pieces_in_segment = divide_up<Index>(rows, span);
    span = round_up<Index>(divide_up(rows, pieces_in_segment), 2);
    lay_out();
  }
};

}  // namespace physio_ext::cuda
