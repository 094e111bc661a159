// Inference in a hidden Markov chain of K modes, for B sequences of up to T steps: what is asked.
#pragma once

#include "common/isa.h"
#include "common/queue.h"
#include "common/view.h"

namespace physio_ext {

enum class Task { smooth, filter, decode };

// What passes for a row of probabilities. It admits float32 rounding and gradcheck's perturbations.
constexpr double kProbabilityTolerance = 1e-4, kLeastProbability = -kProbabilityTolerance / 10;

template <class T>
struct ChainProblem {
  Task task;
  int threads;
  Index batch, steps;
  int modes;

  View<const T, 2> transition;   // [K,K], from row to column
  View<const T, 1> initial;      // [K]
  View<const Index, 1> lengths;  // [B], optional

  // The backward pass gives the gradients of a loss with respect to the smoother's results. Then
  // `marginals`, `total_counts` and `total_first` receive its gradients with respect to the
  // logarithms of the emissions, `transition` and `initial`.
  View<const T, 1> grad_log_likelihood;  // [B]; absent means 1, which gives the plain posterior
  View<const T, 3> grad_marginals;       // [B,T,K], optional
  View<const T, 3> grad_counts;          // [B,K,K], optional

  // Outputs: contiguous, each optional.
  View<T, 1> log_likelihood;     // [B]; for `decode`, of the best path
  View<T, 3> marginals;          // [B,T,K], smoothed or filtered
  View<T, 3> counts;             // [B,K,K], expected transitions
  View<double, 2> total_counts;  // [K,K], summed over the batch
  View<double, 1> total_first;   // [K], marginals of the first step, summed over the batch
  View<Index, 2> path;           // [B,T]

  PHYSIO_INLINE Index length(Index sequence) const { return lengths ? lengths(sequence) : steps; }
};

// Solves the problem for emissions given as an array [B,T,K].
template <Isa, class T>
void forward_backward(const ChainProblem<T>& problem, View<const T, 3> log_emission);

namespace cuda {
template <class T>
void forward_backward(const Queue& queue, const ChainProblem<T>& problem,
                      View<const T, 3> log_emission);
}

}  // namespace physio_ext
