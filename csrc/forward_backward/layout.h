// The two ways to lay a step of the recursion over SIMD lanes, behind one interface.
//
// A row holds a number for each mode and each sequence of a tile, at [mode × kSequences +
// sequence], and is worked on as vectors.
//
//   Lanes::sequences  a vector is one mode of a full tile. No lane is wasted and sums over modes
//                     are plain additions, but it takes a batch.
//   Lanes::modes      a vector is several modes of one sequence; the last is padded.
//
// A parameter row holds a number for each mode, the same for all sequences. The parts of a number
// (numbers.h) lie in consecutive planes of a row.
#pragma once

#include "common/simd.h"
#include "forward_backward/numbers.h"

namespace physio_ext::PHYSIO_TARGET {

enum class Lanes { sequences, modes };

// kOneVector promises that a row is a single vector. Loops over a row then vanish, and with so few
// modes they would cost more than the arithmetic.
template <class T_, Lanes kKind_, template <class> class Number = Scaled, bool kOneVector = false>
struct Layout {
  using T = T_;
  using V = Vec<T>;
  using N = Number<V>;
  using Single = Number<T>;
  static constexpr Lanes kKind = kKind_;
  static constexpr int kWidth = kLanes<T>;
  static constexpr int kMostVectors = kOneVector ? 1 : 256;
  static constexpr int kSequences = kKind == Lanes::sequences ? kWidth : 1;

  int modes;

  explicit Layout(int modes) : modes(modes) {}

  int vectors() const { return kOneVector ? 1 : divide_up<unsigned>(modes * kSequences, kWidth); }
  Index plane_size() const { return Index{vectors()} * kWidth; }
  Index row_size() const { return plane_size() * N::kParts; }
  Index parameter_plane_size() const { return kKind == Lanes::modes ? plane_size() : modes; }
  Index parameter_row_size() const { return parameter_plane_size() * N::kParts; }

  PHYSIO_INLINE static N load_number(const T* from, Index plane) {
    return N::assemble([&](int part) PHYSIO_LAMBDA { return load(from + part * plane); });
  }
  PHYSIO_INLINE static void store_number(T* to, Index plane, N number) {
    PHYSIO_UNROLL
    for (int part = 0; part < N::kParts; ++part) store(to + part * plane, number.part(part));
  }
  PHYSIO_INLINE static N splat_number(Single single) {
    return N::assemble([&](int part) PHYSIO_LAMBDA { return splat<V>(single.part(part)); });
  }

  // Vector v of a row.
  PHYSIO_INLINE N get(const T* row, Index v) const {
    return load_number(row + v * kWidth, plane_size());
  }
  PHYSIO_INLINE void set(T* row, Index v, N number) const {
    store_number(row + v * kWidth, plane_size(), number);
  }

  // One value for each sequence of the tile, in that sequence's lanes.
  PHYSIO_INLINE static V per_sequence(const T* values) {
    return kKind == Lanes::sequences ? load(values) : splat<V>(*values);
  }

  // One mode of a row, in the lanes of its sequence.
  PHYSIO_INLINE N mode(const T* row, Index mode) const {
    return N::assemble([&](int part) PHYSIO_LAMBDA {
      return per_sequence(row + part * plane_size() + mode * kSequences);
    });
  }

  // The parameters of the modes in vector v.
  PHYSIO_INLINE N parameter(const T* row, Index v) const {
    return kKind == Lanes::modes ? get(row, v) : splat_number(single_parameter(row, v));
  }
  PHYSIO_INLINE Single single_parameter(const T* row, Index mode) const {
    return Single::assemble([&](int part) { return row[part * parameter_plane_size() + mode]; });
  }
  void set_parameter(T* row, Index mode, Single single) const {
    PHYSIO_UNROLL
    for (int part = 0; part < N::kParts; ++part)
      row[part * parameter_plane_size() + mode] = single.part(part);
  }

  // Vector v with `filler` in the lanes past the last mode.
  PHYSIO_INLINE V padded(V x, int v, T filler) const {
    if constexpr (kKind == Lanes::sequences) return x;
    return from_lanes<T>([](int lane) { return lane; }) < T(modes - v * kWidth) ? x
                                                                                : splat<V>(filler);
  }

  // Finishes a sum over modes, given the sum of a row's vectors. It works on any kind of number.
  template <int kDistance = kWidth / kSequences / 2, class Any>
  PHYSIO_INLINE static Any total(Any x) {
    if constexpr (kDistance == 0) {
      return x;
    } else {
      const auto swapped = [&](int part)
                               PHYSIO_LAMBDA { return swap_lanes<kDistance>(x.part(part)); };
      return total<kDistance / 2>(x + Any::assemble(swapped));
    }
  }
  PHYSIO_INLINE static V largest(V x) { return total(MaxPlus<V>{x}).log; }

  // A row times a matrix of `count` parameter rows. For each vector v it calls
  // finish(v, start + sum over i of row[i] × matrix[i][v]).
  template <class Finish>
  PHYSIO_INLINE void multiply(const T* row, const T* matrix, int count, N start,
                              Finish finish) const {
    constexpr int kMost = std::min(kMostVectors, N::kParts == 1 ? 10 : N::kFloor > 0 ? 4 : 1);
    for_register_blocks<kMost>(vectors(), [&](Index first, auto size) PHYSIO_LAMBDA {
      constexpr int kSize = decltype(size)::value;
      // A small block is summed in two interleaved chains, to hide the latency of addition.
      constexpr int kChains = kSize * N::kParts <= 4 ? 2 : 1;
      const T* columns = matrix + first * (kWidth / kSequences);
      N sums[kChains][kSize];
      const auto add_term = [&](Index i, N* chain) PHYSIO_LAMBDA {
        const N factor = mode(row, i);
        const T* parameters = columns + i * parameter_row_size();
        PHYSIO_UNROLL
        for (int v = 0; v < kSize; ++v)
          chain[v] = multiply_add(factor, parameter(parameters, v), chain[v]);
      };
      PHYSIO_UNROLL
      for (int v = 0; v < kSize; ++v) {
        sums[kChains - 1][v] = N::zero();
        sums[0][v] = start;
      }
      Index i = 0;
      for (; i + kChains <= count; i += kChains) {
        add_term(i, sums[0]);
        if constexpr (kChains == 2) add_term(i + 1, sums[1]);
      }
      if (kChains == 2 && i < count) add_term(i, sums[0]);
      PHYSIO_UNROLL
      for (int v = 0; v < kSize; ++v) {
        if constexpr (kChains == 2) sums[0][v] = sums[0][v] + sums[1][v];
        finish(first + v, sums[0][v]);
      }
    });
  }
};

}  // namespace physio_ext::PHYSIO_TARGET
