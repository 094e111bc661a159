// Transposing, a square of vectors at a time. Torch copies element by element, which takes longer
// than the pooling or norm that follows.
//
// A job is a run of one sample's positions, whose output stays in cache. The last square along
// either axis overlaps the one before.
#include "channels_last/problem.h"
#include "common/interleave.h"
#include "common/threads.h"

namespace physio_ext {
namespace PHYSIO_TARGET {
namespace {

constexpr Index kValuesPerJob = 16384;

template <class T>
void copy_run(const ChannelsLastProblem<T>& problem, Index b, Index first, Index last) {
  constexpr int kSide = kLanes<T>;
  const View<const T, 3> x = problem.x;
  const View<T, 3> output = problem.output;
  const Index channels = x.size[1];
  if (x.stride[2] != 1 || channels < kSide || last - first < kSide) {
    for (Index c = 0; c < channels; ++c) {
      for (Index t = first; t < last; ++t) output(b, c, t) = x(b, c, t);
    }
    return;
  }
  for (Index next_c = 0; next_c < channels; next_c += kSide) {
    for (Index next_t = first; next_t < last; next_t += kSide) {
      const Index c = std::min(next_c, channels - kSide), t = std::min(next_t, last - kSide);
      Vec<T> square[kSide];
      PHYSIO_UNROLL
      for (int i = 0; i < kSide; ++i) square[i] = load(&x(b, c + i, t));
      transpose<T>(square);
      PHYSIO_UNROLL
      for (int i = 0; i < kSide; ++i) store(&output(b, c, t + i), square[i]);
    }
  }
}

}  // namespace
}  // namespace PHYSIO_TARGET

template <Isa, class T>
void copy_channels_last(const ChannelsLastProblem<T>& problem) {
  using namespace PHYSIO_TARGET;
  const auto [batch, channels, length] = problem.x.size;
  if (batch == 0 || channels == 0 || length == 0) return;
  const Index run = round_up<Index>(divide_up(kValuesPerJob, channels), kLanes<T>);
  const Index runs = divide_up(length, run);
  const int threads = batch * channels * length > 2 * kValuesPerJob ? problem.threads : 1;
  parallel_for(batch * runs, threads, [&] {
    return [&, length = problem.x.size[2]](Index job) {
      const Index first = job % runs * run;
      copy_run(problem, job / runs, first, std::min(first + run, length));
    };
  });
}

template void copy_channels_last<PHYSIO_TARGET::kIsa>(const ChannelsLastProblem<float>&);
template void copy_channels_last<PHYSIO_TARGET::kIsa>(const ChannelsLastProblem<double>&);

}  // namespace physio_ext
