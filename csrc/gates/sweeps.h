// The Team of passes.h on the CPU: one thread, a vector at a time.
//
// In memory a sample is rows of adjacent columns: channels of positions, or the other way round.
#pragma once

#include "common/rows.h"
#include "gates/passes.h"

namespace physio_ext::PHYSIO_TARGET {

// The work on a number for each channel, unit or position.
template <class T>
struct SmallLayers {
  template <class Body>
  PHYSIO_INLINE static void each(Index count, Body body) {
    for (Index i = 0; i < count; ++i) body(i);
  }

  template <class Function>
  static void transform(T* values, Index count, Function function) {
    for_lanes<T>(count, [&](Index i, auto lanes) PHYSIO_LAMBDA {
      lanes.store(values + i, function(lanes.load(values + i)));
    });
  }

  template <class Finish>
  static void dots(Index count, Index terms, Rows<const T> rows, const T* vector, Finish finish) {
    for (Index i = 0; i < count; ++i) {
      Vec<T> sum{};
      for_lanes<T>(terms, [&](Index k, auto lanes) PHYSIO_LAMBDA {
        sum += lanes.load(rows.data + i * rows.stride + k) * lanes.load(vector + k);
      });
      finish(i, sum_of_lanes(sum));
    }
  }

  static void add_weighted(Index terms, Rows<const T> weights, Rows<const T> rows, Index count,
                           T* to) {
    for_lanes<T>(count, [&](Index i, auto lanes) PHYSIO_LAMBDA {
      const auto term = [&](Index k) PHYSIO_LAMBDA {
        return weights.data[k * weights.stride] * lanes.load(rows.data + k * rows.stride + i);
      };
      Vec<T> sums[4] = {lanes.load(to + i)};
      Index k = 0;
      for (; k + 4 <= terms; k += 4) {
        PHYSIO_UNROLL
        for (int j = 0; j < 4; ++j) sums[j] += term(k + j);
      }
      for (; k < terms; ++k) sums[0] += term(k);
      lanes.store(to + i, (sums[0] + sums[1]) + (sums[2] + sums[3]));
    });
  }
};

template <class T, Axis kColumns, class Lanes>
struct Cell {
  Index row, column;
  Lanes lanes;

  PHYSIO_INLINE Vec<T> of(Rows<const T> sample) const {
    return lanes.load(sample.data + row * sample.stride + column);
  }
  PHYSIO_INLINE void prefetch(Rows<const T> sample) const {
    __builtin_prefetch(sample.data + row * sample.stride + column, 0, 2);
  }
  PHYSIO_INLINE Vec<T> channel(const T* values) const { return along<Axis::channels>(values); }
  PHYSIO_INLINE Vec<T> position(const T* values) const { return along<Axis::positions>(values); }

  template <Axis kAxis>
  PHYSIO_INLINE Vec<T> along(const T* values) const {
    return kAxis == kColumns ? lanes.load(values + column) : splat<Vec<T>>(values[row]);
  }
};

template <class T, Axis kColumns>
class Sweeps : public SmallLayers<T> {
  using V = Vec<T>;
  using Pair = PHYSIO_TARGET::Pair<V>;
  template <class Lanes>
  using At = Cell<T, kColumns, Lanes>;
  static constexpr bool kChannelsLast = kColumns == Axis::channels;

 public:
  using Value = V;

  Sweeps(Index channels, Index length)
      : rows_(kChannelsLast ? length : channels), columns_(kChannelsLast ? channels : length) {}

  template <class U>
  static Rows<U> sample(const View<U, 3>& array, Index b) {
    return {&array(b, 0, 0), array.stride[kChannelsLast ? 2 : 1]};
  }

  // output = body(cell)
  template <class Body>
  void map(Rows<T> output, Body body) const {
    for (Index row = 0, rows = rows_, columns = columns_; row < rows; ++row) {
      const auto write = [&](Index column, auto lanes) PHYSIO_LAMBDA {
        lanes.store(output.data + row * output.stride + column,
                    body(At<decltype(lanes)>{row, column, lanes}));
      };
      if (columns < kLanes<T>) {
        write(0, FirstLanes<T>{int(columns)});
        continue;
      }
      // The last vector overlaps, which is cheaper than storing a part of one.
      for (Index i = 0; i < columns - kLanes<T>; i += kLanes<T>) write(i, AllLanes<T>{});
      write(columns - kLanes<T>, AllLanes<T>{});
    }
  }

  // For each index of kKept, reduces the pairs that body(cell) gives into `sums` and `seconds`.
  template <Axis kKept, Second kSecond, class Body>
  void reduce(T* sums, T* seconds, Body body) const {
    if constexpr (kKept == kColumns) {
      reduce_columns<kSecond>(sums, seconds, body);
    } else {
      reduce_rows<kSecond>(sums, seconds, body);
    }
  }

 private:
  // Several rows at a time, because one alone waits on each addition.
  template <Second kSecond, class Body>
  void reduce_rows(T* sums, T* seconds, Body body) const {
    constexpr int kTogether = kSecond == Second::nothing ? 4 : 2;
    for (Index top = 0, columns = columns_; top < rows_; top += kTogether) {
      Index rows[kTogether];
      Pair totals[kTogether], runs[kTogether];
      for (int r = 0; r < kTogether; ++r) {
        rows[r] = std::min(top + r, rows_ - 1);
        totals[r] = neutral<kSecond, V>();
      }
      for (Index first = 0; first < columns; first += kRun * kLanes<T>) {
        for (Pair& run : runs) run = neutral<kSecond, V>();
        for_lanes<T>(std::min(columns - first, kRun * kLanes<T>),
                     [&](Index i, auto lanes) PHYSIO_LAMBDA {
                       PHYSIO_UNROLL
                       for (int r = 0; r < kTogether; ++r) {
                         const Pair term = body(At<decltype(lanes)>{rows[r], first + i, lanes});
                         runs[r] = merge<kSecond>(
                             runs[r], {lanes.or_else(term.first, 0),
                                       lanes.or_else(term.second, neutral<kSecond, T>().second)});
                       }
                     });
        for (int r = 0; r < kTogether; ++r) totals[r] = merge<kSecond>(totals[r], runs[r]);
      }
      PHYSIO_UNROLL
      for (int r = 0; r < kTogether; ++r) {
        sums[rows[r]] = sum_of_lanes(totals[r].first);
        if constexpr (kSecond == Second::sum) seconds[rows[r]] = sum_of_lanes(totals[r].second);
        if constexpr (kSecond == Second::maximum) seconds[rows[r]] = largest_lane(totals[r].second);
      }
    }
  }

  template <Second kSecond, class Body>
  void reduce_columns(T* sums, T* seconds, Body body) const {
    // Few enough rows at a time for the prefetcher to follow them all.
    constexpr Index kBand = 8, kStrip = 512;
    for (Index left = 0, rows = rows_; left < columns_; left += kStrip) {
      const Index width = std::min(kStrip, columns_ - left),
                  vectors = divide_up<Index>(width, kLanes<T>);
      Pair totals[kStrip / kLanes<T>], runs[kStrip / kLanes<T>];
      std::fill_n(totals, vectors, neutral<kSecond, V>());
      for (Index first = 0; first < rows; first += kRun * kBand) {
        std::fill_n(runs, vectors, neutral<kSecond, V>());
        for (Index top = first; top < std::min(first + kRun * kBand, rows); top += kBand) {
          const Index bottom = std::min(top + kBand, rows);
          for_lanes<T>(width, [&](Index i, auto lanes) PHYSIO_LAMBDA {
            Pair band = body(At<decltype(lanes)>{top, left + i, lanes});
            for (Index row = top + 1; row < bottom; ++row) {
              band = merge<kSecond>(band, body(At<decltype(lanes)>{row, left + i, lanes}));
            }
            runs[i / kLanes<T>] = merge<kSecond>(runs[i / kLanes<T>], band);
          });
        }
        for (Index v = 0; v < vectors; ++v) totals[v] = merge<kSecond>(totals[v], runs[v]);
      }
      for_lanes<T>(width, [&](Index i, auto lanes) PHYSIO_LAMBDA {
        lanes.store(sums + left + i, totals[i / kLanes<T>].first);
        if constexpr (kSecond != Second::nothing) {
          lanes.store(seconds + left + i, totals[i / kLanes<T>].second);
        }
      });
    }
  }

  const Index rows_, columns_;
};

}  // namespace physio_ext::PHYSIO_TARGET
