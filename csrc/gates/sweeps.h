// Passes over one sample [C,L], written once for both of its layouts.
//
// In memory a sample is rows of adjacent columns: channels of positions, or the other way round. A
// pass's body sees a Cell, one vector of a row, and does not know which.
#pragma once

#include "common/rows.h"

namespace physio_ext::PHYSIO_TARGET {

enum class Axis { channels, positions };

// What a reduction keeps beside its sum.
enum class Second { nothing, sum, maximum };

template <class T>
struct Rows {
  T* data;
  Index stride;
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
class Sweeps {
  using V = Vec<T>;
  using Pair = std::pair<V, V>;
  template <class Lanes>
  using At = Cell<T, kColumns, Lanes>;
  static constexpr bool kChannelsLast = kColumns == Axis::channels;

 public:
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
  // Terms are summed in runs of this many, so that the rounding error of a long sum stays small.
  static constexpr Index kRun = 64;

  template <Second kSecond>
  static constexpr T kNeutral = kSecond == Second::maximum ? -kInfinity<T> : 0;

  template <Second kSecond>
  PHYSIO_INLINE static Pair neutral() {
    return {V{}, splat<V>(kNeutral<kSecond>)};
  }
  template <Second kSecond>
  PHYSIO_INLINE static Pair merge(Pair a, Pair b) {
    return {a.first + b.first,
            kSecond == Second::maximum ? max(a.second, b.second) : a.second + b.second};
  }

  // Several rows at a time, because one alone waits on each addition.
  template <Second kSecond, class Body>
  void reduce_rows(T* sums, T* seconds, Body body) const {
    constexpr int kTogether = kSecond == Second::nothing ? 4 : 2;
    for (Index top = 0, columns = columns_; top < rows_; top += kTogether) {
      Index rows[kTogether];
      Pair totals[kTogether], runs[kTogether];
      for (int r = 0; r < kTogether; ++r) {
        rows[r] = std::min(top + r, rows_ - 1);
        totals[r] = neutral<kSecond>();
      }
      for (Index first = 0; first < columns; first += kRun * kLanes<T>) {
        for (Pair& run : runs) run = neutral<kSecond>();
        for_lanes<T>(
            std::min(columns - first, kRun * kLanes<T>), [&](Index i, auto lanes) PHYSIO_LAMBDA {
              PHYSIO_UNROLL
              for (int r = 0; r < kTogether; ++r) {
                const Pair term = body(At<decltype(lanes)>{rows[r], first + i, lanes});
                runs[r] = merge<kSecond>(runs[r], {lanes.or_else(term.first, 0),
                                                   lanes.or_else(term.second, kNeutral<kSecond>)});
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
      std::fill_n(totals, vectors, neutral<kSecond>());
      for (Index first = 0; first < rows; first += kRun * kBand) {
        std::fill_n(runs, vectors, neutral<kSecond>());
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
