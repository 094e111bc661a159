// Two ways to turn a convolution into matrix products, and how either reads its input.
//
// Outputs are cut into tiles of kOutputs. At each of kPoints points, a tile's samples and the taps
// give one row and one matrix, `columns` × channels deep, to be multiplied.
#pragma once

#include "common/activations.h"
#include "common/buffer.h"
#include "common/panels.h"
#include "common/winograd.h"
#include "conv1d/problem.h"

namespace physio_ext::PHYSIO_TARGET {

// The definition: each tap is a column.
struct Direct {
  static constexpr int kOutputs = 1, kTaps = 1, kPoints = 1;

  template <class V>
  PHYSIO_INLINE static V to_point(int, const V (&values)[1]) {
    return values[0];
  }
  template <int, class V>
  PHYSIO_INLINE static V from_points(int, const V (&values)[1]) {
    return values[0];
  }
  template <class V>
  PHYSIO_INLINE static V samples_to_point(int, const V (&samples)[1]) {
    return samples[0];
  }
};

// F(4,3), with half the multiplications: three taps are one column.
struct Halved : Winograd<3> {
  static constexpr int kOutputs = kTile, kTaps = 3;
};

// Calls call(method). With few channels or positions the transforms cost more than they save.
template <class Call>
void with_method(Index taps, Index stride, Index channels, Index positions, Call call) {
  if (taps == 3 && stride == 1 && channels >= 8 && positions >= 3) return call(Halved{});
  call(Direct{});
}

// The tiles of a [B,O,N] array, as the positions of another.
template <class Method, class T>
Positions tiles_of(View<T, 3> output) {
  output.size[2] = divide_up<Index>(output.size[2], Method::kOutputs);
  return Positions(output);
}

// Reads a source with zeros on both sides, and through its ReLU if it has one.
template <class T>
class Reader {
 public:
  explicit Reader(const Conv1dSource<T>& source) : source_(source), zeros_(source.values.size[1]) {}

  // Calls visit(i, lanes, values) with the values at kCount positions from t on, for the vectors i
  // of `count` channels from `channel` on.
  template <int kCount, class Visit>
  PHYSIO_INLINE void read(Index b, Index t, Index channel, Index count, Visit visit) const {
    const T *rows[kCount], *activated[kCount];
    point(source_.values, b, t, channel, rows);
    if (!source_.activated) {
      return for_lanes<T>(count, [&](Index i, auto lanes) PHYSIO_LAMBDA {
        Vec<T> values[kCount];
        PHYSIO_UNROLL
        for (int j = 0; j < kCount; ++j) values[j] = lanes.load(rows[j] + i);
        visit(i, lanes, values);
      });
    }
    point(source_.activated, b, t, channel, activated);
    for_lanes<T>(count, [&](Index i, auto lanes) PHYSIO_LAMBDA {
      Vec<T> values[kCount];
      PHYSIO_UNROLL
      for (int j = 0; j < kCount; ++j) {
        values[j] = through_relu(lanes.load(rows[j] + i), lanes.load(activated[j] + i));
      }
      visit(i, lanes, values);
    });
  }

 private:
  template <int kCount>
  PHYSIO_INLINE void point(const View<const T, 3>& array, Index b, Index t, Index channel,
                           const T* (&rows)[kCount]) const {
    PHYSIO_UNROLL
    for (int j = 0; j < kCount; ++j) {
      const bool inside = t + j >= 0 && t + j < array.size[2];
      rows[j] = inside ? &array(b, 0, t + j) + channel : zeros_.data();
    }
  }

  const Conv1dSource<T> source_;
  const Buffer<T> zeros_;
};

// A block of tiles' samples, transformed: [point, tile, column × channel].
template <class Method, class T>
class SampleBlock {
 public:
  SampleBlock(const Conv1dSource<T>& x, Index stride, Index padding, Index columns,
              Index most_tiles, Index most_channels)
      : reader_(x),
        step_(stride * Method::kOutputs),
        padding_(padding),
        columns_(columns),
        // A row ends in a whole vector, which is cheaper to store than a part of one.
        row_(scratch_stride<T>(columns * most_channels + kLanes<T> - 1)),
        plane_(scratch_stride<T>(most_tiles * row_)) {
    values_.reserve(Method::kPoints * plane_);
  }

  void fill(const Positions& tiles, Index first, Index last, Index channel, Index channels) {
    T* row = values_.data();
    const Index plane = plane_;
    tiles.for_each(first, last, [&](Index b, Index tile) PHYSIO_LAMBDA {
      for (Index column = 0; column < columns_; ++column) {
        T* to = row + column * channels;
        reader_.template read<Method::kPoints>(
            b, tile * step_ + column - padding_, channel, channels,
            [&](Index i, auto, const auto& samples) PHYSIO_LAMBDA {
              PHYSIO_UNROLL
              for (int p = 0; p < Method::kPoints; ++p) {
                store(to + p * plane + i, Method::samples_to_point(p, samples));
              }
            });
      }
      row += row_;
    });
  }

  Matrix<const T> at(int point) const { return {&values_[point * plane_], row_, 1}; }

 private:
  const Reader<T> reader_;
  const Index step_, padding_, columns_, row_, plane_;
  Buffer<T> values_;
};

}  // namespace physio_ext::PHYSIO_TARGET
