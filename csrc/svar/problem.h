// Emissions of a switching vector autoregression with D channels and P lags: what is asked.
//
// In mode k, y[t] is Gaussian around intercepts[k] + sum over p of coefficients[k,p] y[t-1-p].
// A step has evidence if it and its lags are all there.
//
// The kernels see a step as F features, with Δy[t] = y[t] - y[t-1]:
//
//   x[t] = (Δy[t], ..., Δy[t-P+1], y[t-P], 1)
//
// They span the same space as y[t] and its lags. But a vital sign moves little beside its level, so
// residuals and moments of the lags themselves are small differences of large numbers.
#pragma once

#include <cmath>

#include "forward_backward/problem.h"

namespace physio_ext {

template <class T>
struct SvarProblem {
  View<const T, 3> y;             // [B,T,D], NaN where missing
  View<const T, 4> coefficients;  // [K,P,D,D]
  View<const T, 3> covariances;   // [K,D,D]
  View<const T, 2> intercepts;    // [K,D], optional

  // Outputs: contiguous, each optional.
  // The sum over steps with evidence of marginals[t,k] × outer(x[t], x[t]). It is EM's sufficient
  // statistic and, in the backward pass, gives the gradients of all three parameters. Without
  // intercepts, the other features' products with the 1 are not needed and are left 0.
  View<double, 3> moments;  // [K,F,F]
  View<T, 3> grad_y;        // [B,T,D]

  PHYSIO_INLINE int channels() const { return y.size[2]; }
  PHYSIO_INLINE int lags() const { return coefficients.size[1]; }
  PHYSIO_INLINE int features() const { return (lags() + 1) * channels() + 1; }  // F

  PHYSIO_INLINE bool is_symmetric_at(int mode, int i, int j) const {
    constexpr double kAsymmetry = 1e-3;  // as a correlation; admits gradcheck's perturbations
    const auto covariance = [&](int a, int b) { return double{covariances(mode, a, b)}; };
    const double size =
        std::sqrt(std::abs(covariance(i, i))) * std::sqrt(std::abs(covariance(j, j)));
    return !(std::abs(covariance(i, j) - covariance(j, i)) > kAsymmetry * size);
  }
};

template <Isa, class T>
void svar(const ChainProblem<T>& chain, const SvarProblem<T>& problem);

namespace cuda {
template <class T>
void svar(const Queue& queue, const ChainProblem<T>& chain, const SvarProblem<T>& problem);
}

}  // namespace physio_ext
