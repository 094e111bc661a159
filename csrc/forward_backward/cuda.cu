// Runs a ChainProblem on a GPU. A block takes a sequence through every phase in one launch: the
// emissions (cuda_sequence.cuh), the recursion (cuda_recursion.cuh), and the results
// (cuda_posterior.cuh, cuda_viterbi.cuh).
//
// It runs on floats of the problem's type. A second launch of the same code, on Wide doubles, takes
// the sequences where underflow could have mattered, and normally finds none. Being apart, it costs
// the first neither registers nor scratch.
//
// Each block adds its sequences, in order, to its own sums in double, and those are added in order.
#include "forward_backward/cuda_posterior.cuh"
#include "forward_backward/cuda_recursion.cuh"
#include "forward_backward/cuda_viterbi.cuh"

namespace physio_ext::cuda {
namespace {

constexpr int kLeastThreads = 128;
constexpr Index kMostWorkers = 2048;
// Wide numbers share the fast ones' rows, so fewer workers fit. They may take this much regardless.
constexpr Index kWideBytes = 64 << 20;

// A warp writes each row of the parameters, and checks it as binding.h does on the CPU.
template <class T>
__global__ void __launch_bounds__(kMostThreads)
    prepare_parameters(ChainProblem<T> problem, Workspace<T> space) {
  const int modes = problem.modes, padded = space.padded;
  bool invalid = false;
  for (int i = warp_index(); i <= padded; i += warp_count()) {
    const bool is_initial = i == padded, exists = is_initial || i < modes;
    double sum = 0;
    for (int j = lane_index(); j < padded; j += kWarp) {
      T value = 0;
      if (exists && j < modes) value = is_initial ? problem.initial(j) : problem.transition(i, j);
      invalid |= !(value >= kLeastProbability);
      sum += value;
      value = max<T>(value, 0);
      if (problem.task == Task::decode) value = std::log(value);
      space.parameters[(is_initial ? 2 * padded : i) * padded + j] = value;
      if (!is_initial) space.parameters[(padded + j) * padded + i] = value;
    }
    sum = across_warp(sum);
    invalid |= exists && std::abs(sum - 1) > kProbabilityTolerance;
  }
  invalid = __syncthreads_or(invalid);
  if (threadIdx.x == 0) *space.valid = !invalid;
}

__global__ void __launch_bounds__(256) clear(double* sums, Index count) {
  if (thread_index() < count) sums[thread_index()] = 0;
}

template <class T, class N>
__device__ __forceinline__ void mark_invalid(const Sequence<T, N>& s) {
  s.fill_from(0, NAN);
  s.keep_log_likelihood(NAN);
  for (int n = threadIdx.x; n < s.modes * s.modes; n += blockDim.x) {
    s.keep_count(n / s.modes, n % s.modes, NAN);
  }
  for (int k = threadIdx.x; k < s.modes; k += blockDim.x) s.keep_first(k, NAN);
}

// Returns false, having added to no sum, if the sequence needs wider numbers.
template <class T, class N>
__device__ __forceinline__ bool solve(Sequence<T, N> s) {
  double log_likelihood = 0;
  if (!s.read(log_likelihood)) {
    mark_invalid(s);
    return true;
  }
  if (!write_predictions(s) || !normalise(s, log_likelihood)) return false;
  log_likelihood = across_block(log_likelihood, shared<double>());
  s.keep_log_likelihood(log_likelihood);
  if constexpr (kIsMaxPlus<N>) {
    const bool possible = log_likelihood > -kInfinity<double>;
    if (possible) trace_path(s);
    s.fill_from(possible ? s.length : 0, 0);
  } else {
    if (s.is_smoothed()) count_transitions(s);
    s.fill_from(s.length, 0);
  }
  return true;
}

template <class T, class N>
__global__ void __launch_bounds__(kMostThreads, 1)
    solve_sequences(ChainProblem<T> problem, Workspace<T> space, Slice<T> slice) {
  constexpr bool kIsRetry = !kUnderflows<N> && !kIsMaxPlus<N>;
  for (Index member = blockIdx.x; member < slice.log_emission.size[0]; member += gridDim.x) {
    if (kIsRetry && space.settled[member]) continue;
    const bool settled = solve(Sequence<T, N>(problem, space, slice, member));
    if (!kIsRetry && threadIdx.x == 0) space.settled[member] = settled;
    __syncthreads();  // the next sequence takes over the rows and the sums
  }
}

template <class T>
bool needs_slopes(const ChainProblem<T>& problem) {
  return problem.grad_marginals || problem.grad_counts;
}

double* zeros(const Queue& queue, Index count) {
  double* sums = queue.scratch<double>(count);
  launch(queue, clear, {divide_up<Index>(count, 256), 256}, sums, count);
  return sums;
}

}  // namespace

template <class T>
Solver<T>::Solver(const Queue& queue, const ChainProblem<T>& problem, Index most_sequences)
    : queue_(queue), problem_(problem) {
  const Index modes = problem.modes, padded = space_.padded = round_up(problem.modes, kQuad);
  const Index parts = needs_slopes(problem) ? 2 : 1;
  const Index fast = row_bytes(parts * sizeof(T)), wide = row_bytes(parts * sizeof(Wide<double>));
  const Index fitting = kScratchBytes / (fast + modes * modes * Index{sizeof(double)});
  workers_ = std::min(most_sequences, std::clamp<Index>(fitting, 1, kMostWorkers));
  all_row_bytes_ = workers_ * fast;
  if (problem.task != Task::decode) {
    all_row_bytes_ = std::max({all_row_bytes_, wide, std::min(workers_ * wide, kWideBytes)});
  }

  space_.parameters = queue.scratch<T>((2 * padded + 1) * padded);
  space_.valid = queue.scratch<int>(1 + most_sequences);
  space_.settled = space_.valid + 1;
  space_.rows = queue.scratch<char>(all_row_bytes_);
  if (problem.total_counts) space_.total_counts = zeros(queue, workers_ * modes * modes);
  if (problem.total_first) space_.total_first = zeros(queue, workers_ * modes);
  launch(queue, prepare_parameters<T>, {1, kMostThreads}, problem, space_);
}

template <class T>
void Solver<T>::run(const Slice<T>& slice) const {
  if (problem_.task == Task::decode) {
    launch_on<MaxPlus<T>>(slice);
  } else if (needs_slopes(problem_)) {
    launch_on<DualScaled<T>>(slice);
    launch_on<DualWide<double>>(slice);
  } else {
    launch_on<Scaled<T>>(slice);
    launch_on<Wide<double>>(slice);
  }
}

template <class T>
void Solver<T>::finish() const {
  const Index modes = problem_.modes;
  if (problem_.total_counts) {
    add_parts(queue_, space_.total_counts, workers_, modes * modes, problem_.total_counts.data);
  }
  if (problem_.total_first) {
    add_parts(queue_, space_.total_first, workers_, modes, problem_.total_first.data);
  }
}

template <class T>
template <class N>
void Solver<T>::launch_on(const Slice<T>& slice) const {
  const int directions = problem_.task == Task::smooth ? 2 : 1;
  const int threads = std::max(directions * round_up(problem_.modes, kWarp), kLeastThreads);
  const Index workers =
      std::min({workers_, slice.log_emission.size[0], all_row_bytes_ / row_bytes(sizeof(N))});
  const Index bytes = std::max<Index>(2 * threads * sizeof(N), kIsMaxPlus<N> ? kPointerBytes : 0);
  launch(queue_, solve_sequences<T, N>, {workers, threads, kRoomBytes + bytes}, problem_, space_,
         slice);
}

template <class T>
Index Solver<T>::row_bytes(Index number_bytes) const {
  return (problem_.task == Task::smooth ? 3 : 2) * problem_.steps * space_.padded * number_bytes;
}

template class Solver<float>;
template class Solver<double>;

template <class T>
void forward_backward(const Queue& queue, const ChainProblem<T>& problem,
                      View<const T, 3> log_emission) {
  const Solver<T> solver(queue, problem, problem.batch);
  solver.run({0, log_emission, problem.marginals.data});
  solver.finish();
}

template void forward_backward(const Queue&, const ChainProblem<float>&, View<const float, 3>);
template void forward_backward(const Queue&, const ChainProblem<double>&, View<const double, 3>);

}  // namespace physio_ext::cuda
