// One mode's Gaussian density as a sum of squares, for host and device:
//
//   log density = log_peak - |W x|²
//
// The model's coefficients are turned into weights on x (problem.h) here, in double.
#pragma once

#include <cmath>

#include "svar/problem.h"

namespace physio_ext::PHYSIO_TARGET {

// Writes W [D,F], using `factor` [D,D] as scratch, and returns log_peak. The result is NaN if the
// covariance is not positive definite.
template <class T>
PHYSIO_INLINE double whiten(const SvarProblem<T>& problem, int mode, double* factor, double* w) {
  constexpr double kLogPi = 1.14472988584940017414;
  const int channels = problem.channels(), features = problem.features();
  double log_peak = 0;
  for (int i = 0; i < channels; ++i) {
    // Row i of the Cholesky factor of twice the covariance.
    double* lower = factor + i * channels;
    for (int j = 0; j <= i; ++j) {
      double rest = double{problem.covariances(mode, i, j)} + problem.covariances(mode, j, i);
      for (int m = 0; m < j; ++m) rest -= lower[m] * factor[j * channels + m];
      // A singular matrix can leave a pivot that is positive by rounding alone.
      const bool positive = rest > 1e-14 * std::abs(problem.covariances(mode, i, i));
      lower[j] = j < i ? rest / factor[j * channels + j] : positive ? std::sqrt(rest) : NAN;
    }
    log_peak -= std::log(lower[i]) + kLogPi / 2;

    // The weights of residual i on x, which are running sums of its weights on the lags.
    double* row = w + i * features;
    for (int j = 0; j < channels; ++j) {
      row[j] = i == j;
      for (int p = 0; p < problem.lags(); ++p) {
        row[(p + 1) * channels + j] = row[p * channels + j] - problem.coefficients(mode, p, i, j);
      }
    }
    row[features - 1] = problem.intercepts ? -problem.intercepts(mode, i) : 0;

    // Forward substitution.
    for (int f = 0; f < features; ++f) {
      for (int m = 0; m < i; ++m) row[f] -= lower[m] * w[m * features + f];
      row[f] /= lower[i];
    }
  }
  return log_peak;
}

}  // namespace physio_ext::PHYSIO_TARGET
