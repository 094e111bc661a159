// Per-element maths, for host and device. V is float, double or a SIMD vector of either.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "common/view.h"

namespace physio_ext::PHYSIO_TARGET {

template <class V, bool = std::is_arithmetic_v<V>>
struct Elements {
  using Scalar = V;
  using Bits = std::conditional_t<sizeof(V) == 4, std::uint32_t, std::uint64_t>;
};

template <class V>
struct Elements<V, false> {
  using Scalar = std::decay_t<decltype(V{}[0])>;
  typedef typename Elements<Scalar>::Bits Bits __attribute__((vector_size(sizeof(V))));
};

template <class V>
using Scalar = typename Elements<V>::Scalar;
template <class V>
using Bits = typename Elements<V>::Bits;

template <class V>
constexpr Scalar<V> kInfinity = std::numeric_limits<Scalar<V>>::infinity();
template <class V>
constexpr Scalar<V> kEpsilon = std::numeric_limits<Scalar<V>>::epsilon();
template <class V>
constexpr int kFractionBits = std::numeric_limits<Scalar<V>>::digits - 1;
template <class V>
constexpr Scalar<V> kExponentBias = std::numeric_limits<Scalar<V>>::max_exponent - 1;
// From this number to its double, floats are one apart: adding it rounds to an integer, and leaves
// that integer in the low bits.
template <class V>
constexpr Scalar<V> kIntegerShift = Scalar<V>(std::uint64_t{1} << kFractionBits<V>);

constexpr double kLn2 = 0.693147180559945309417;

template <class To, class From>
PHYSIO_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

template <class V>
PHYSIO_INLINE V splat(Scalar<V> x) {
  return x - V{};
}

// Both give b when a is NaN.
template <class V>
PHYSIO_INLINE V max(V a, V b) {
  return a > b ? a : b;
}
template <class V>
PHYSIO_INLINE V min(V a, V b) {
  return a < b ? a : b;
}

// Keeps NaN.
template <class V>
PHYSIO_INLINE V relu(V x) {
  return max(V{}, x);
}

template <class V>
PHYSIO_INLINE V square_root(V x) {
  if constexpr (std::is_arithmetic_v<V>) {
    return std::sqrt(x);
  } else {
    for (std::size_t lane = 0; lane < sizeof(V) / sizeof(x[0]); ++lane)
      x[lane] = std::sqrt(x[lane]);
    return x;
  }
}

// 2^n for an integer n from minus the exponent bias, which gives 0, up to the bias.
template <class V>
PHYSIO_INLINE V power_of_two(V n) {
  return bit_cast<V>(bit_cast<Bits<V>>(n + (kIntegerShift<V> + kExponentBias<V>))
                     << kFractionBits<V>);
}

// floor(log2 |x|) of a normal number, and minus the bias for 0.
template <class V>
PHYSIO_INLINE V exponent_of(V x) {
  const Bits<V> field = bit_cast<Bits<V>>(x) << 1 >> (kFractionBits<V> + 1);
  return bit_cast<V>(field | bit_cast<Bits<V>>(splat<V>(kIntegerShift<V>))) -
         (kIntegerShift<V> + kExponentBias<V>);
}

// Replaces each f, with |f| <= 1/2, by 2^f, from a Chebyshev fit of (2^f - 1) / f, so that 2^0 is
// exactly 1. Several go step by step together, because one alone waits on each multiplication.
template <class V, int kCount>
PHYSIO_INLINE void exp2_of_fractions(V (&f)[kCount]) {
  using T = Scalar<V>;
  const auto horner = [&f](T leading, auto... rest) {
    V sums[kCount];
    for (V& sum : sums) sum = splat<V>(leading);
    const auto step = [&](T coefficient) {
      for (int i = 0; i < kCount; ++i) sums[i] = sums[i] * f[i] + coefficient;
    };
    (step(T(rest)), ...);
    for (int i = 0; i < kCount; ++i) f[i] = sums[i];
  };
  if constexpr (sizeof(T) == 4) {
    horner(0.00133813025, 0.00966636852, 0.0555038101, 0.24022349, 0.693147181, 1);
  } else {
    horner(4.4549605981865186e-10, 7.072585949269223e-09, 1.0178062445845774e-07,
           1.321544258792169e-06, 1.525273382983612e-05, 0.0001540353044173605,
           0.0013333558146416936, 0.009618129107606888, 0.0555041086648216, 0.24022650695910097,
           0.6931471805599453, 1);
  }
}

// A number as mantissa × 2^exponent.
template <class V>
struct Split {
  V mantissa, exponent;
};

// e^x for a finite x <= 0.
template <class V>
PHYSIO_INLINE Split<V> split_exp(V x) {
  const V power = x * Scalar<V>(1 / kLn2);
  const V whole = (power - kIntegerShift<V>)+kIntegerShift<V>;
  V fraction[] = {power - whole};
  exp2_of_fractions(fraction);
  return {fraction[0], whole};
}

// e^x for x <= 0. Below the smallest normal number, and for NaN, it is 0.
template <class V>
PHYSIO_INLINE V exp_nonpositive(V x) {
  const Split<V> parts = split_exp(max(x, splat<V>(-kExponentBias<V> * kLn2)));
  return parts.mantissa * power_of_two(parts.exponent);
}

}  // namespace physio_ext::PHYSIO_TARGET
