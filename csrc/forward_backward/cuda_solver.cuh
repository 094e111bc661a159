// The recursion on a GPU, as an emission model sees it.
//
// A model hands over its log-densities for a slice of the batch at a time, so that its scratch
// memory need not grow with the batch. A log-density of +inf marks a sequence as invalid.
#pragma once

#include "common/cuda.cuh"
#include "forward_backward/problem.h"

namespace physio_ext::cuda {

// What the recursion, or an emission model, may take as scratch unless one sequence needs more.
constexpr Index kScratchBytes = 512 << 20;

// Rows are padded to a multiple of this, for vector loads. It is also how many lanes share a row.
constexpr int kQuad = 4;

// Scratch memory. A worker is a block, which takes one sequence after another.
template <class T>
struct Workspace {
  int padded;     // K, rounded up to kQuad
  T* parameters;  // [2 padded + 1, padded]: A, its transpose, and initial; logarithms for `decode`
  int* valid;     // whether those are probabilities
  int* settled;   // [sequences]: whether the fast numbers gave the answer
  char* rows;     // [workers, arrays, T, padded] numbers of the kind in use
  double* total_counts;  // [workers,K,K], optional
  double* total_first;   // [workers,K], optional
};

// Sequences of the batch, from `first` on.
template <class T>
struct Slice {
  Index first;
  View<const T, 3> log_emission;  // [sequences,T,K]
  T* marginals;                   // the same shape, contiguous and optional; replaces the problem's
};

template <class T>
class Solver {
 public:
  Solver(const Queue& queue, const ChainProblem<T>& problem, Index most_sequences);

  void run(const Slice<T>& slice) const;
  // Writes the sums over the batch.
  void finish() const;

 private:
  template <class N>
  void launch_on(const Slice<T>& slice) const;
  // The size of a worker's rows.
  Index row_bytes(Index number_bytes) const;

  const Queue& queue_;
  const ChainProblem<T>& problem_;
  Workspace<T> space_{};
  Index workers_, all_row_bytes_;
};

}  // namespace physio_ext::cuda
