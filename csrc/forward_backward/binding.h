// Reads and checks the arguments that all operators on a hidden Markov chain share.
#pragma once

#include <cmath>
#include <stdexcept>
#include <string>

#include "common/binding.h"
#include "forward_backward/problem.h"

namespace physio_ext {

// `describe` gives the argument's name, and is called only for an error.
template <class Entry, class Describe>
void check_probabilities(int count, Entry entry, Describe describe) {
  double sum = 0;
  for (int i = 0; i < count; ++i) {
    if (!(entry(i) >= kLeastProbability)) {
      throw std::invalid_argument(describe() + " must hold probabilities, but holds " +
                                  std::to_string(entry(i)));
    }
    sum += entry(i);
  }
  if (std::abs(sum - 1) > kProbabilityTolerance) {
    throw std::invalid_argument(
        describe() + " must hold probabilities that sum to 1, but sums to " + std::to_string(sum));
  }
}

template <class T>
void check_values(const ChainProblem<T>& problem) {
  check_probabilities(
      problem.modes, [&](int k) { return problem.initial(k); },
      [] { return std::string("initial"); });
  for (int i = 0; i < problem.modes; ++i) {
    check_probabilities(
        problem.modes, [&](int j) { return problem.transition(i, j); },
        [&] { return "row " + std::to_string(i) + " of transition"; });
  }
  for (Index b = 0; b < problem.batch; ++b) {
    if (problem.length(b) < 1 || problem.length(b) > problem.steps) {
      throw std::invalid_argument("lengths must lie between 1 and " +
                                  std::to_string(problem.steps) + ", but lengths[" +
                                  std::to_string(b) + "] is " + std::to_string(problem.length(b)));
    }
  }
}

// `observed` is the array [B,T,...] that the emissions come from.
template <class T>
ChainProblem<T> read_chain(Target target, Task task, int threads, View<const T, 3> observed,
                           const py::kwargs& tensors) {
  ChainProblem<T> problem{};
  read(tensors, "transition", problem.transition);
  read(tensors, "initial", problem.initial);
  read(tensors, "lengths", problem.lengths);
  read(tensors, "grad_log_likelihood", problem.grad_log_likelihood);
  read(tensors, "grad_marginals", problem.grad_marginals);
  read(tensors, "grad_counts", problem.grad_counts);
  read(tensors, "log_likelihood", problem.log_likelihood);
  read(tensors, "marginals", problem.marginals);
  read(tensors, "counts", problem.counts);
  read(tensors, "total_counts", problem.total_counts);
  read(tensors, "total_first", problem.total_first);
  read(tensors, "path", problem.path);
  problem.task = task;
  problem.threads = threads;
  problem.batch = observed.size[0];
  problem.steps = observed.size[1];
  problem.modes = problem.initial.size[0];

  if (target.is_cpu()) check_values(problem);
  target.prefer_huge_pages(problem.marginals);
  target.prefer_huge_pages(problem.counts);
  return problem;
}

}  // namespace physio_ext
