// Winograd's F(4,4), for host and device: four outputs of a four-tap filter from 7 products,
// not 16.
//
//   outputs = Eᵀ ((E taps) ⊙ (I samples))
//
// E evaluates a cubic at seven points. Row p of I is the polynomial that is 1 at point p and 0 at
// the others. The last point is infinity, where a polynomial's value is its leading coefficient.
#pragma once

#include "common/math.h"

namespace physio_ext::PHYSIO_TARGET {

constexpr int kTile = 4;  // outputs, and taps
constexpr int kPoints = 2 * kTile - 1;

struct Transforms {
  double evaluate[kPoints][kTile] = {};
  double interpolate[kPoints][kPoints] = {};
};

PHYSIO_INLINE constexpr Transforms make_transforms() {
  constexpr int kFinite = kPoints - 1;
  constexpr double kPoint[kFinite] = {0, 1, -1, 0.5, -0.5, 2};
  Transforms made;
  made.evaluate[kFinite][kTile - 1] = 1;
  for (int p = 0; p < kPoints; ++p) {
    double power = 1;
    for (int j = 0; p < kFinite && j < kTile; ++j, power *= kPoint[p]) made.evaluate[p][j] = power;

    double* polynomial = made.interpolate[p];
    polynomial[0] = 1;
    for (int q = 0; q < kFinite; ++q) {
      if (q == p) continue;
      const double divisor = p < kFinite ? kPoint[p] - kPoint[q] : 1;
      for (int j = kPoints - 1; j >= 0; --j) {
        polynomial[j] = ((j > 0 ? polynomial[j - 1] : 0) - kPoint[q] * polynomial[j]) / divisor;
      }
    }
  }
  return made;
}

// Row p of E times four values.
template <class V>
PHYSIO_INLINE V to_point(int p, const V (&values)[kTile]) {
  constexpr Transforms kMade = make_transforms();
  V sum{};
  for (int j = 0; j < kTile; ++j) sum += Scalar<V>(kMade.evaluate[p][j]) * values[j];
  return sum;
}

// Column j of E times seven values.
template <class V>
PHYSIO_INLINE V from_points(int j, const V (&values)[kPoints]) {
  constexpr Transforms kMade = make_transforms();
  V sum{};
  for (int p = 0; p < kPoints; ++p) sum += Scalar<V>(kMade.evaluate[p][j]) * values[p];
  return sum;
}

// Row p of I times seven samples.
template <class V>
PHYSIO_INLINE V samples_to_point(int p, const V (&samples)[kPoints]) {
  constexpr Transforms kMade = make_transforms();
  V sum{};
  for (int j = 0; j < kPoints; ++j) sum += Scalar<V>(kMade.interpolate[p][j]) * samples[j];
  return sum;
}

}  // namespace physio_ext::PHYSIO_TARGET
