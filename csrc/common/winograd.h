// Winograd's F(4,r), for host and device: four outputs of an r-tap filter from r + 3 products,
// not 4r.
//
//   outputs = Eᵀ ((E taps) ⊙ (I samples))
//
// E evaluates a polynomial at r + 3 points. Row p of I is the polynomial that is 1 at point p and 0
// at the others. The last point is infinity, where a polynomial's value is its leading coefficient.
#pragma once

#include "common/math.h"

namespace physio_ext::PHYSIO_TARGET {

constexpr int kTile = 4;  // outputs

template <int kTaps>
class Winograd {
 public:
  static constexpr int kPoints = kTile + kTaps - 1;

  // Row p of E times the taps, or times a tile's gradients.
  template <class V, int kCount>
  PHYSIO_INLINE static V to_point(int p, const V (&values)[kCount]) {
    constexpr Transforms kMade = make_transforms();
    if (p == kPoints - 1) return values[kCount - 1];
    return weighted(values, [&](int j) { return kMade.powers[p][j]; });
  }

  // Element j of the kCount that Eᵀ gives: an output, or a tap's gradient.
  template <int kCount, class V>
  PHYSIO_INLINE static V from_points(int j, const V (&values)[kPoints]) {
    constexpr Transforms kMade = make_transforms();
    return weighted(values,
                    [&](int p) { return p < kPoints - 1 ? kMade.powers[p][j] : j == kCount - 1; });
  }

  // Row p of I times a tile's samples.
  template <class V>
  PHYSIO_INLINE static V samples_to_point(int p, const V (&samples)[kPoints]) {
    constexpr Transforms kMade = make_transforms();
    return weighted(samples, [&](int j) { return kMade.interpolate[p][j]; });
  }

 private:
  struct Transforms {
    double powers[kPoints][kTile] = {};
    double interpolate[kPoints][kPoints] = {};
  };

  PHYSIO_INLINE static constexpr Transforms make_transforms() {
    // With three taps, the usual 0, ±1, ±2 measured 1.4 times the rounding error of these.
    constexpr double kChoices[2][6] = {{0, 0.625, -0.625, 1.5, -1.5}, {0, 1, -1, 0.5, -0.5, 2}};
    constexpr int kFinite = kPoints - 1;
    const auto& point = kChoices[kTaps - 3];
    Transforms made;
    for (int p = 0; p < kPoints; ++p) {
      double power = 1;
      for (int j = 0; p < kFinite && j < kTile; ++j, power *= point[p]) made.powers[p][j] = power;

      double* polynomial = made.interpolate[p];
      polynomial[0] = 1;
      for (int q = 0; q < kFinite; ++q) {
        if (q == p) continue;
        const double divisor = p < kFinite ? point[p] - point[q] : 1;
        for (int j = kPoints - 1; j >= 0; --j) {
          polynomial[j] = ((j > 0 ? polynomial[j - 1] : 0) - point[q] * polynomial[j]) / divisor;
        }
      }
    }
    return made;
  }

  // Once inlined the weights are constants, and the zeros among them cost nothing.
  template <class V, int kCount, class Weight>
  PHYSIO_INLINE static V weighted(const V (&values)[kCount], Weight weight) {
    V sum = -V{};  // unlike +0, adding to -0 is no operation
    for (int j = 0; j < kCount; ++j) {
      const double factor = weight(j);
      if (factor > 1e-9 || factor < -1e-9) sum += Scalar<V>(factor) * values[j];
    }
    return sum;
  }
};

}  // namespace physio_ext::PHYSIO_TARGET
