// Squeeze-and-excitation and CBAM. A block takes a sample through the passes of passes.h, so all
// but the first read it from cache. Sums are in T, which is float for half-precision arrays.
//
// In memory a sample is rows of adjacent columns, and a warp always reads along a row. A second
// launch sums the parameters' gradients over the batch, in a fixed order.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "common/cuda.cuh"
#include "gates/passes.h"

namespace physio_ext::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kTogether = 4;  // cells that a thread has in flight

template <class T>
__device__ __forceinline__ T widen(T x) {
  return x;
}
__device__ __forceinline__ float widen(Half x) { return __half2float(__ushort_as_half(x.bits)); }
__device__ __forceinline__ float widen(BFloat16 x) {
  return bit_cast<float>(unsigned(x.bits) << 16);
}

template <class T>
__device__ __forceinline__ void put(T& to, T x) {
  to = x;
}
__device__ __forceinline__ void put(Half& to, float x) {
  to.bits = __half_as_ushort(__float2half(x));
}
__device__ __forceinline__ void put(BFloat16& to, float x) {
  to.bits = __bfloat16_as_ushort(__float2bfloat16(x));
}

template <class T>
struct Cell {
  Index row, column;
  bool channels_last;

  template <class S>
  __device__ __forceinline__ T of(Rows<const S> sample) const {
    return widen(sample.data[row * sample.stride + column]);
  }
  template <class S>
  __device__ __forceinline__ void prefetch(Rows<const S>) const {}
  __device__ __forceinline__ T channel(const T* values) const {
    return values[channels_last ? column : row];
  }
  __device__ __forceinline__ T position(const T* values) const {
    return values[channels_last ? row : column];
  }
};

// The sum of body(i) for i = first, first + step, ... below end.
template <Second kSecond, class T, class Body>
__device__ __forceinline__ Pair<T> strided_sum(Index first, Index end, int step, Body body) {
  Pair<T> total = neutral<kSecond, T>();
  for (; first < end; first += kRun * step) {
    const int span = min(end - first, kRun * step);
    Pair<T> run = neutral<kSecond, T>();
#pragma unroll kTogether
    for (int i = 0; i < span; i += step) run = merge<kSecond>(run, body(first + i));
    total = merge<kSecond>(total, run);
  }
  return total;
}

// Calls finish(row, the sum of body(row, column)). Short rows share a warp.
template <Second kSecond, class T, class Body, class Finish>
__device__ __forceinline__ void reduce_rows(Index rows, Index columns, Body body, Finish finish) {
  const int width = columns > 128 ? kWarp : 8, lane = threadIdx.x % width;
  for (Index top = 0; top < rows; top += kThreads / width) {
    const Index row = top + threadIdx.x / width;
    Pair<T> sum = strided_sum<kSecond, T>(lane, row < rows ? columns : 0, width,
                                          [&](Index column) { return body(row, column); });
    sum.first = across_warp(sum.first, Sum{}, width);
    if constexpr (kSecond == Second::sum) sum.second = across_warp(sum.second, Sum{}, width);
    if constexpr (kSecond == Second::maximum)
      sum.second = across_warp(sum.second, Maximum{}, width);
    if (lane == 0 && row < rows) finish(row, sum);
  }
  __syncthreads();
}

// Calls finish(column, the sum of body(row, column)). With few columns, groups of warps share the
// rows.
template <Second kSecond, class T, class Body, class Finish>
__device__ __forceinline__ void reduce_columns(Index rows, Index columns, Body body,
                                               Finish finish) {
  Pair<T>* room = shared<Pair<T>>();
  const int width = min<Index>(round_up<Index>(max<Index>(columns, 1), kWarp), kThreads);
  const int groups = kThreads / width, group = threadIdx.x / width;
  for (Index left = 0; left < columns; left += width) {
    const Index column = left + threadIdx.x % width;
    Pair<T> sum = strided_sum<kSecond, T>(group, group < groups && column < columns ? rows : 0,
                                          groups, [&](Index row) { return body(row, column); });
    room[threadIdx.x] = sum;
    __syncthreads();
    if (group == 0 && column < columns) {
      for (int other = 1; other < groups; ++other)
        sum = merge<kSecond>(sum, room[other * width + threadIdx.x]);
      finish(column, sum);
    }
    __syncthreads();
  }
}

// The Team of passes.h.
template <class T>
struct Block {
  using Value = T;
  Index rows, columns;
  bool channels_last;

  template <class S>
  __device__ __forceinline__ Rows<S> sample(const View<S, 3>& array, Index b) const {
    return {&array(b, 0, 0), channels_last ? array.stride[2] : array.stride[1]};
  }

  template <Axis kKept, Second kSecond, class Body>
  __device__ __forceinline__ void reduce(T* sums, T* seconds, Body body) const {
    const auto cell = [&](Index row, Index column) {
      return body(Cell<T>{row, column, channels_last});
    };
    const auto finish = [&](Index i, Pair<T> sum) {
      sums[i] = sum.first;
      if (kSecond != Second::nothing) seconds[i] = sum.second;
    };
    if ((kKept == Axis::channels) == channels_last) {
      reduce_columns<kSecond, T>(rows, columns, cell, finish);
    } else {
      reduce_rows<kSecond, T>(rows, columns, cell, finish);
    }
  }

  // A thread reads several cells before it writes any, because the compiler cannot reorder the two.
  template <class S, class Body>
  __device__ __forceinline__ void map(Rows<S> output, Body body) const {
    const int width = min<Index>(round_up<Index>(columns, 8), kThreads), groups = kThreads / width;
    const int group = threadIdx.x / width;
    for (Index column = threadIdx.x % width; group < groups && column < columns; column += width) {
      for (Index top = group; top < rows; top += kTogether * groups) {
        T values[kTogether];
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          values[i] = body(Cell<T>{min(top + i * groups, rows - 1), column, channels_last});
        }
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          const Index row = top + i * groups;
          if (row < rows) put(output.data[row * output.stride + column], values[i]);
        }
      }
    }
    __syncthreads();
  }

  template <class Body>
  __device__ __forceinline__ void each(Index count, Body body) const {
#pragma unroll 1
    for (Index i = threadIdx.x; i < count; i += kThreads) body(i);
    __syncthreads();
  }

  template <class Function>
  __device__ __forceinline__ void transform(T* values, Index count, Function function) const {
    each(count, [&](Index i) { values[i] = function(values[i]); });
  }

  template <class Finish>
  __device__ __forceinline__ void dots(Index count, Index terms, Rows<const T> matrix,
                                       const T* vector, Finish finish) const {
    reduce_rows<Second::nothing, T>(
        count, terms,
        [&](Index i, Index k) {
          return Pair<T>{matrix.data[i * matrix.stride + k] * vector[k], 0};
        },
        [&](Index i, Pair<T> sum) { finish(i, sum.first); });
  }

  __device__ __forceinline__ void add_weighted(Index terms, Rows<const T> weights,
                                               Rows<const T> matrix, Index count, T* to) const {
    reduce_columns<Second::nothing, T>(
        terms, count,
        [&](Index k, Index i) {
          return Pair<T>{weights.data[k * weights.stride] * matrix.data[k * matrix.stride + i], 0};
        },
        [&](Index i, Pair<T> sum) { to[i] += sum.first; });
  }
};

template <class T, class S, bool kBackward>
__global__ void __launch_bounds__(kThreads, 1)
    gate_sample(const GatesProblem<T, S> problem, const Block<T> block, T* scratch, T* layers) {
  using Sample = Passes<T, S, Block<T>>;
  const Index b = blockIdx.x;
  const Sample sample(problem, block, b, scratch + b * Sample::scratch_size(problem));
  if constexpr (kBackward) {
    sample.backward({problem, layers, b});
  } else {
    sample.forward();
  }
}

// A block takes a warp's width of one parameter's elements.
template <class T>
PHYSIO_INLINE Index blocks_of(const OuterSum<T>& sum) {
  return divide_up<Index>(sum.rows * sum.columns, kWarp);
}

template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    sum_over_batch(const OuterSums<T> sums, Index batch) {
  Index block = blockIdx.x;
  OuterSum<T> sum{};
#pragma unroll
  for (const OuterSum<T>& candidate : sums.all) {
    if (block >= blocks_of(sum)) block -= blocks_of(sum), sum = candidate;
  }
  const Index first = block * kWarp, element = first + lane_index();
  const Index i = element / sum.columns, j = element % sum.columns;
  const auto term = [&](Index b, Index) {
    T total = 0;
    for (int pool = 0; pool < sum.pools; ++pool) {
      const auto at = [&](const auto& factor, Index k) {
        return factor.data[b * factor.sample_stride + pool * factor.pool_stride + k];
      };
      total += (sum.left.data ? at(sum.left, i) : 1) * at(sum.right, j);
    }
    return Pair<T>{total, 0};
  };
  reduce_columns<Second::nothing, T>(batch, min<Index>(sum.rows * sum.columns - first, kWarp), term,
                                     [&](Index, Pair<T> total) { sum.to[element] = total.first; });
}

}  // namespace

template <class T, class S>
void gates(const Queue& queue, const GatesProblem<T, S>& problem) {
  const Index batch = problem.x.size[0], c = problem.channels(), l = problem.length();
  const Block<T> block = problem.is_channels_last() ? Block<T>{l, c, true} : Block<T>{c, l, false};
  T* scratch = queue.scratch<T>(batch * Passes<T, S, Block<T>>::scratch_size(problem));
  Geometry geometry{batch, kThreads, kThreads * sizeof(Pair<T>)};
  if (!problem.is_backward()) {
    return launch(queue, gate_sample<T, S, false>, geometry, problem, block, scratch, nullptr);
  }
  T* layers = queue.scratch<T>(batch * LayerGradients<T>::size(problem));
  launch(queue, gate_sample<T, S, true>, geometry, problem, block, scratch, layers);
  const OuterSums<T> sums(problem, layers);
  geometry.blocks = 0;
  for (const OuterSum<T>& sum : sums.all) geometry.blocks += blocks_of(sum);
  launch(queue, sum_over_batch<T>, geometry, sums, batch);
}

template void gates(const Queue&, const GatesProblem<double>&);
template void gates(const Queue&, const GatesProblem<float>&);
template void gates(const Queue&, const GatesProblem<float, Half>&);
template void gates(const Queue&, const GatesProblem<float, BFloat16>&);

}  // namespace physio_ext::cuda
