// Squeeze-and-excitation and CBAM. A job is a run of samples, each of which is pooled, gated and
// scaled while it is in cache (passes.h). Sums are in T.
//
// The backward pass leaves each sample's gradients of the layers' outputs, and a second round of
// jobs sums them over the batch, in order, into the parameters' gradients.
#include "common/buffer.h"
#include "gates/sweeps.h"

namespace physio_ext {
namespace PHYSIO_TARGET {
namespace {

template <class T>
void sum_over_batch(const OuterSum<T>& sum, Index batch, int threads) {
  const Groups rows(sum.rows, 64, 1), columns(sum.columns, 64, kLanes<T>);
  const T one = 1;
  parallel_for(rows.count * columns.count, batch > 1 ? threads : 1, [&] {
    return [&](Index job) {
      const Index first = columns.first(job % columns.count),
                  count = columns.size_of(job % columns.count);
      for (Index i = rows.first(job / columns.count); i < rows.end(job / columns.count); ++i) {
        T* to = sum.to + i * sum.columns + first;
        std::fill_n(to, count, 0);
        for (int pool = 0; pool < sum.pools; ++pool) {
          const T* left = sum.left.data ? sum.left.data + pool * sum.left.pool_stride + i : &one;
          const T* right = sum.right.data + pool * sum.right.pool_stride + first;
          SmallLayers<T>::add_weighted(batch, {left, sum.left.sample_stride},
                                       {right, sum.right.sample_stride}, count, to);
        }
      }
    };
  });
}

template <class T, Axis kColumns>
void run(const GatesProblem<T>& problem) {
  using Sample = Passes<T, T, Sweeps<T, kColumns>>;
  const Index batch = problem.x.size[0];
  const Sweeps<T, kColumns> sweeps(problem.channels(), problem.length());
  Buffer<T> layers;
  if (problem.is_backward()) layers.reserve(batch * LayerGradients<T>::size(problem));
  const Groups runs(batch, batch / (4 * problem.threads), 1);
  parallel_for(runs.count, problem.threads, [&] {
    return [&, scratch = Buffer<T>(Sample::scratch_size(problem))](Index run) {
      [[maybe_unused]] const FlushDenormals flush;
      for (Index b = runs.first(run); b < runs.end(run); ++b) {
        const Sample sample(problem, sweeps, b, scratch.data());
        problem.is_backward() ? sample.backward({problem, layers.data(), b}) : sample.forward();
      }
    };
  });
  if (!problem.is_backward()) return;
  const OuterSums<T> sums(problem, layers.data());
  for (const OuterSum<T>& sum : sums.all) sum_over_batch(sum, batch, problem.threads);
}

}  // namespace
}  // namespace PHYSIO_TARGET

template <Isa, class T>
void gates(const GatesProblem<T>& problem) {
  using namespace PHYSIO_TARGET;
  problem.is_channels_last() ? run<T, Axis::channels>(problem) : run<T, Axis::positions>(problem);
}

template void gates<PHYSIO_TARGET::kIsa>(const GatesProblem<float>&);
template void gates<PHYSIO_TARGET::kIsa>(const GatesProblem<double>&);

}  // namespace physio_ext
