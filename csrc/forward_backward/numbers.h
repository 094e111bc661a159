// The kinds of number that the one recursion runs on, for host and device.
//
//   Scaled   ordinary floats: fast, but they underflow
//   Wide     floats with an exponent of their own: they do not
//   Dual     either of those with a derivative: the backward pass
//   MaxPlus  logarithms, with max for a sum: Viterbi
//
// A number consists of kParts values of type V, a scalar or a SIMD vector. `assemble` and `part`
// let memory access and lane shuffles be written once for all kinds.
#pragma once

#include <cmath>

#include "common/math.h"

namespace physio_ext::PHYSIO_TARGET {

template <class V>
struct Wide {
  V mantissa;
  V exponent;  // an integer, or -inf for zero

  static constexpr int kParts = 2;
  static constexpr Scalar<V> kFloor = 0;
  // Exponents must add exactly, so a logarithm below this counts as that of zero.
  static constexpr Scalar<V> kLeastLog = -kIntegerShift<V> / 256;

  template <class Part>
  PHYSIO_INLINE static Wide assemble(Part part) {
    return {part(0), part(1)};
  }
  PHYSIO_INLINE V part(int index) const { return index == 0 ? mantissa : exponent; }

  PHYSIO_INLINE static Wide zero() { return {V{}, splat<V>(-kInfinity<V>)}; }
  // Lifted first, since a denormal number has no exponent to read.
  PHYSIO_INLINE static Wide from(V x) { return tidy(x * Scalar<V>(0x1p64), splat<V>(-64)); }
  PHYSIO_INLINE static Wide from_log(V x) {
    const Split<V> parts = split_exp(max(x, splat<V>(kLeastLog)));
    return {parts.mantissa, x > kLeastLog ? parts.exponent : splat<V>(-kInfinity<V>)};
  }
  PHYSIO_INLINE V linear() const {
    return scaled(mantissa, min(exponent, splat<V>(kExponentBias<V>)));
  }
  PHYSIO_INLINE Wide wide() const { return *this; }

  PHYSIO_INLINE friend Wide operator+(Wide a, Wide b) {
    const V larger = max(a.exponent, b.exponent);
    return {scaled(a.mantissa, a.exponent - larger) + scaled(b.mantissa, b.exponent - larger),
            larger};
  }
  PHYSIO_INLINE friend Wide operator*(Wide a, Wide b) {
    return tidy(a.mantissa * b.mantissa, a.exponent + b.exponent);
  }
  // Sums of products skip `tidy`: the multiplication that follows each of them does it.
  PHYSIO_INLINE friend Wide multiply_add(Wide a, Wide b, Wide c) {
    return Wide{a.mantissa * b.mantissa, a.exponent + b.exponent} + c;
  }
  PHYSIO_INLINE Wide operator-() const { return {-mantissa, exponent}; }
  // The reciprocal of zero is zero, in every kind: an impossible sequence has no probability left.
  PHYSIO_INLINE Wide reciprocal() const {
    const auto possible = exponent > -kInfinity<V>;
    return {possible ? 1 / mantissa : V{}, possible ? -exponent : exponent};
  }

  // Brings the mantissa into [1, 2).
  PHYSIO_INLINE static Wide tidy(V mantissa, V exponent) {
    const V shift = exponent_of(mantissa);
    return {mantissa * power_of_two(-shift),
            mantissa == 0 ? splat<V>(-kInfinity<V>) : exponent + shift};
  }

 private:
  // x × 2^n. The NaN that -inf minus -inf leaves in n gives 0.
  PHYSIO_INLINE static V scaled(V x, V n) {
    return x * power_of_two(max(n, splat<V>(-kExponentBias<V>)));
  }
};

template <class V>
struct Scaled {
  V x;

  static constexpr int kParts = 1;
  // More than underflow can take from a sum over 256 modes. See forward.h, which may raise it.
  static constexpr Scalar<V> kFloor = 512 * std::numeric_limits<Scalar<V>>::min();

  template <class Part>
  PHYSIO_INLINE static Scaled assemble(Part part) {
    return {part(0)};
  }
  PHYSIO_INLINE V part(int) const { return x; }

  PHYSIO_INLINE static Scaled zero() { return {V{}}; }
  PHYSIO_INLINE static Scaled from(V x) { return {x}; }
  PHYSIO_INLINE static Scaled from_log(V x) { return {exp_nonpositive(x)}; }
  PHYSIO_INLINE V linear() const { return x; }
  PHYSIO_INLINE Wide<V> wide() const { return Wide<V>::tidy(x, V{}); }

  PHYSIO_INLINE friend Scaled operator+(Scaled a, Scaled b) { return {a.x + b.x}; }
  PHYSIO_INLINE friend Scaled operator*(Scaled a, Scaled b) { return {a.x * b.x}; }
  PHYSIO_INLINE friend Scaled multiply_add(Scaled a, Scaled b, Scaled c) {
    return {a.x * b.x + c.x};
  }
  PHYSIO_INLINE Scaled operator-() const { return {-x}; }
  PHYSIO_INLINE Scaled reciprocal() const { return {x > 0 ? 1 / x : V{}}; }
};

template <class V>
struct MaxPlus {
  V log;

  static constexpr int kParts = 1;
  static constexpr Scalar<V> kFloor = 0;

  template <class Part>
  PHYSIO_INLINE static MaxPlus assemble(Part part) {
    return {part(0)};
  }
  PHYSIO_INLINE V part(int) const { return log; }

  PHYSIO_INLINE static MaxPlus zero() { return {splat<V>(-kInfinity<V>)}; }
  PHYSIO_INLINE static MaxPlus from(V x) { return {std::log(x)}; }  // scalars only
  PHYSIO_INLINE static MaxPlus from_log(V x) { return {x}; }

  PHYSIO_INLINE friend MaxPlus operator+(MaxPlus a, MaxPlus b) { return {max(a.log, b.log)}; }
  PHYSIO_INLINE friend MaxPlus operator*(MaxPlus a, MaxPlus b) { return {a.log + b.log}; }
  PHYSIO_INLINE friend MaxPlus multiply_add(MaxPlus a, MaxPlus b, MaxPlus c) { return a * b + c; }
  PHYSIO_INLINE MaxPlus reciprocal() const { return {log > -kInfinity<V> ? -log : log}; }
};

template <class V, template <class> class Base>
struct Dual {
  using B = Base<V>;
  B value, slope;

  static constexpr int kParts = 2 * B::kParts;
  static constexpr Scalar<V> kFloor = B::kFloor;

  template <class Part>
  PHYSIO_INLINE static Dual assemble(Part part) {
    return {B::assemble(part), B::assemble([&](int index) { return part(B::kParts + index); })};
  }
  PHYSIO_INLINE V part(int index) const {
    return index < B::kParts ? value.part(index) : slope.part(index - B::kParts);
  }

  PHYSIO_INLINE static Dual zero() { return {B::zero(), B::zero()}; }
  PHYSIO_INLINE static Dual from(V x) { return {B::from(x), B::zero()}; }
  PHYSIO_INLINE static Dual from_log(V x) { return {B::from_log(x), B::zero()}; }
  // The same value, with its logarithm changing at this rate.
  PHYSIO_INLINE Dual tilted(V rate) const { return {value, value * B::from(rate)}; }
  PHYSIO_INLINE V linear() const { return value.linear(); }
  PHYSIO_INLINE Wide<V> wide() const { return value.wide(); }

  PHYSIO_INLINE friend Dual operator+(Dual a, Dual b) {
    return {a.value + b.value, a.slope + b.slope};
  }
  PHYSIO_INLINE friend Dual operator*(Dual a, Dual b) {
    return {a.value * b.value, multiply_add(a.slope, b.value, a.value * b.slope)};
  }
  PHYSIO_INLINE friend Dual multiply_add(Dual a, Dual b, Dual c) {
    return {multiply_add(a.value, b.value, c.value),
            multiply_add(a.slope, b.value, multiply_add(a.value, b.slope, c.slope))};
  }
  PHYSIO_INLINE Dual reciprocal() const {
    const B inverse = value.reciprocal();
    return {inverse, -(slope * inverse) * inverse};
  }
};

template <class V>
using DualScaled = Dual<V, Scaled>;
template <class V>
using DualWide = Dual<V, Wide>;

template <class N>
constexpr bool kIsDual = false;
template <class V, template <class> class Base>
constexpr bool kIsDual<Dual<V, Base>> = true;

template <class N>
constexpr bool kIsMaxPlus = false;
template <class V>
constexpr bool kIsMaxPlus<MaxPlus<V>> = true;

template <class Mask, class N>
PHYSIO_INLINE N choose(Mask mask, N chosen, N otherwise) {
  return N::assemble([&](int index) { return mask ? chosen.part(index) : otherwise.part(index); });
}

}  // namespace physio_ext::PHYSIO_TARGET
