// Attention for heads up to 16 wide, where a whole row fits in a thread's registers.
//
// A thread owns one or two positions of a head, and the block walks over tiles of the other side,
// which every thread reads from shared memory at the same address. Forwards, and for the queries'
// gradient, it owns queries; for the keys' and values' gradients it owns keys. So no sum crosses
// threads. Heads are padded with zeros to kWidth. Sums are in T, over a tile and then over tiles.
#include "attention/problem.h"
#include "common/cuda.cuh"

namespace physio_ext::cuda {
namespace {

constexpr int kThreads = 128, kTile = 64;

template <class T, int kWidth>
struct alignas(16) Row {
  T at[kWidth];

  __device__ __forceinline__ T dot(const Row& other) const {
    T sum = 0;
#pragma unroll
    for (int c = 0; c < kWidth; ++c) sum += at[c] * other.at[c];
    return sum;
  }
  __device__ __forceinline__ void add(T factor, const Row& other) {
#pragma unroll
    for (int c = 0; c < kWidth; ++c) at[c] += factor * other.at[c];
  }
  __device__ __forceinline__ void scale(T factor) {
#pragma unroll
    for (int c = 0; c < kWidth; ++c) at[c] *= factor;
  }
};

// What the backward pass needs of a query, beside its row.
template <class T>
struct alignas(16) Softmax {
  T largest, share;  // share: 1 / the denominator
  T expected;        // the weighted mean of its weights' gradients
};

__device__ __forceinline__ float power_of_2(float x) { return exp2f(x); }
__device__ __forceinline__ double power_of_2(double x) { return exp2(x); }

// A block's head, and the positions that this thread owns.
template <class T, int kWidth, int kOwned>
class Place {
  using R = Row<T, kWidth>;

 public:
  static Index blocks(const View<const T, 4>& owned) {
    return owned.size[0] * owned.size[1] * divide_up<Index>(owned.size[2], kThreads * kOwned);
  }

  __device__ explicit Place(const View<const T, 4>& owned) {
    const unsigned runs = divide_up<Index>(owned.size[2], kThreads * kOwned), heads = owned.size[1];
    head = blockIdx.x / runs;
    b_ = unsigned(head) / heads;
    h_ = unsigned(head) % heads;
    first_ = Index(blockIdx.x % runs) * kThreads * kOwned + threadIdx.x;
  }

  __device__ __forceinline__ Index position(int own) const { return first_ + own * kThreads; }

  template <class U>
  __device__ __forceinline__ U& at(const View<U, 4>& array, Index i, int c) const {
    return array(b_, h_, i, c);
  }
  // Zero outside the array.
  template <class U>
  __device__ __forceinline__ T padded(const View<U, 4>& array, Index i, int c) const {
    return i < array.size[2] && c < array.size[3] ? at(array, i, c) : 0;
  }
  template <class U>
  __device__ __forceinline__ R read(const View<U, 4>& array, int own, T factor = 1) const {
    R row;
#pragma unroll
    for (int c = 0; c < kWidth; ++c) row.at[c] = padded(array, position(own), c) * factor;
    return row;
  }
  __device__ __forceinline__ void write(const View<T, 4>& array, int own, const R& row,
                                        T factor) const {
#pragma unroll
    for (int c = 0; c < kWidth; ++c) {
      if (position(own) < array.size[2] && c < array.size[3])
        at(array, position(own), c) = row.at[c] * factor;
    }
  }
  // The block fills a tile together.
  __device__ __forceinline__ void fill(R* tile, const View<const T, 4>& array, Index first) const {
    for (int i = threadIdx.x; i < kTile * kWidth; i += kThreads) {
      tile[i / kWidth].at[i % kWidth] = padded(array, first + i / kWidth, i % kWidth);
    }
  }

  Index head;

 private:
  Index b_, h_, first_;
};

template <class T, int kWidth, int kOwned>
__global__ void __launch_bounds__(kThreads) forward(const AttentionProblem<T> problem) {
  using R = Row<T, kWidth>;
  constexpr int kChunk = 8;  // keys between two looks at the largest product
  const Place<T, kWidth, kOwned> place(problem.q);
  R *keys = shared<R>(), *values = keys + kTile;
  const T sharpness = problem.sharpness();
  R query[kOwned], sum[kOwned] = {};
  T largest[kOwned], total[kOwned] = {};
#pragma unroll
  for (int own = 0; own < kOwned; ++own) {
    query[own] = place.read(problem.q, own, problem.sign());
    largest[own] = std::numeric_limits<T>::lowest();
  }

  for (Index first = 0; first < problem.k.size[2]; first += kTile) {
    __syncthreads();
    place.fill(keys, problem.k, first);
    place.fill(values, problem.v, first);
    __syncthreads();
    const int count = min<Index>(problem.k.size[2] - first, kTile);
    R tile_sum[kOwned] = {};
    T tile_total[kOwned] = {};
    for (int j = 0; j < count; j += kChunk) {
      T products[kOwned][kChunk];
#pragma unroll
      for (int own = 0; own < kOwned; ++own) {
        T highest = largest[own];
#pragma unroll
        for (int n = 0; n < kChunk; ++n) {
          products[own][n] = keys[j + n].dot(query[own]);
          if (j + n < count) highest = fmax(highest, products[own][n]);
        }
        if (highest > largest[own]) {
          const T factor = power_of_2((largest[own] - highest) * sharpness);
          largest[own] = highest;
          sum[own].scale(factor);
          tile_sum[own].scale(factor);
          total[own] *= factor;
          tile_total[own] *= factor;
        }
      }
#pragma unroll
      for (int n = 0; n < kChunk; ++n) {
#pragma unroll
        for (int own = 0; own < kOwned; ++own) {
          const T weight =
              j + n < count ? power_of_2((products[own][n] - largest[own]) * sharpness) : 0;
          tile_total[own] += weight;
          tile_sum[own].add(weight, values[j + n]);
        }
      }
    }
#pragma unroll
    for (int own = 0; own < kOwned; ++own) {
      sum[own].add(1, tile_sum[own]);
      total[own] += tile_total[own];
    }
  }

#pragma unroll
  for (int own = 0; own < kOwned; ++own) {
    if (place.position(own) >= problem.q.size[2]) continue;
    place.write(problem.output, own, sum[own], 1 / total[own]);
    place.at(problem.softmax, place.position(own), 0) = largest[own];
    place.at(problem.softmax, place.position(own), 1) = total[own];
  }
}

// One pair's weight, and the gradient of its logit.
template <class T>
struct Pair {
  __device__ __forceinline__ Pair(const Softmax<T>& softmax, T product, T grad_weight, T sharpness)
      : weight(power_of_2((product - softmax.largest) * sharpness) * softmax.share),
        grad_logit(weight * (grad_weight - softmax.expected)) {}

  T weight, grad_logit;
};

// Also writes `softmaxes` [B,H,L], for the next kernel.
template <class T, int kWidth, int kOwned>
__global__ void __launch_bounds__(kThreads)
    backward_queries(const AttentionProblem<T> problem, Softmax<T>* softmaxes) {
  using R = Row<T, kWidth>;
  const Place<T, kWidth, kOwned> place(problem.q);
  R *keys = shared<R>(), *values = keys + kTile;
  const T sharpness = problem.sharpness();
  R query[kOwned], grad[kOwned], sum[kOwned] = {};
  Softmax<T> softmax[kOwned] = {};
#pragma unroll
  for (int own = 0; own < kOwned; ++own) {
    const Index i = place.position(own), length = problem.q.size[2];
    query[own] = place.read(problem.q, own, problem.sign());
    grad[own] = place.read(problem.grad, own);
    if (i >= length) continue;
    softmax[own] = {place.at(problem.softmax, i, 0), 1 / place.at(problem.softmax, i, 1),
                    place.read(problem.output, own).dot(grad[own])};
    softmaxes[place.head * length + i] = softmax[own];
  }

  for (Index first = 0; first < problem.k.size[2]; first += kTile) {
    __syncthreads();
    place.fill(keys, problem.k, first);
    place.fill(values, problem.v, first);
    __syncthreads();
    const int count = min<Index>(problem.k.size[2] - first, kTile);
    R tile_sum[kOwned] = {};
#pragma unroll 2
    for (int j = 0; j < count; ++j) {
      const R key = keys[j], value = values[j];
#pragma unroll
      for (int own = 0; own < kOwned; ++own) {
        const Pair<T> pair(softmax[own], key.dot(query[own]), value.dot(grad[own]), sharpness);
        tile_sum[own].add(pair.grad_logit, key);
      }
    }
#pragma unroll
    for (int own = 0; own < kOwned; ++own) sum[own].add(1, tile_sum[own]);
  }
#pragma unroll
  for (int own = 0; own < kOwned; ++own) place.write(problem.grad_q, own, sum[own], problem.scale);
}

template <class T, int kWidth, int kOwned>
__global__ void __launch_bounds__(kThreads)
    backward_keys(const AttentionProblem<T> problem, const Softmax<T>* softmaxes) {
  using R = Row<T, kWidth>;
  const Place<T, kWidth, kOwned> place(problem.k);
  R *queries = shared<R>(), *grads = queries + kTile;
  auto* softmax = reinterpret_cast<Softmax<T>*>(grads + kTile);
  const T sharpness = problem.sharpness();
  const Index length = problem.q.size[2];
  R key[kOwned], value[kOwned], grad_key[kOwned] = {}, grad_value[kOwned] = {};
#pragma unroll
  for (int own = 0; own < kOwned; ++own) {
    key[own] = place.read(problem.k, own, problem.sign());
    value[own] = place.read(problem.v, own);
  }

  for (Index first = 0; first < length; first += kTile) {
    const int count = min<Index>(length - first, kTile);
    __syncthreads();
    place.fill(queries, problem.q, first);
    place.fill(grads, problem.grad, first);
    if (int(threadIdx.x) < count)
      softmax[threadIdx.x] = softmaxes[place.head * length + first + threadIdx.x];
    __syncthreads();
    R tile_key[kOwned] = {}, tile_value[kOwned] = {};
    for (int i = 0; i < count; ++i) {
#pragma unroll
      for (int own = 0; own < kOwned; ++own) {
        const Pair<T> pair(softmax[i], key[own].dot(queries[i]), value[own].dot(grads[i]),
                           sharpness);
        // Double has precision to spare for one long sum, and no registers for a second.
        (sizeof(T) == 4 ? tile_key : grad_key)[own].add(pair.grad_logit, queries[i]);
        (sizeof(T) == 4 ? tile_value : grad_value)[own].add(pair.weight, grads[i]);
      }
    }
#pragma unroll
    for (int own = 0; own < kOwned; ++own) {
      grad_key[own].add(1, tile_key[own]);
      grad_value[own].add(1, tile_value[own]);
    }
  }
#pragma unroll
  for (int own = 0; own < kOwned; ++own) {
    place.write(problem.grad_k, own, grad_key[own], problem.scale);
    place.write(problem.grad_v, own, grad_value[own], 1);
  }
}

// Two positions a thread halve the reads of shared memory, where there are registers for them.
template <class T, int kWidth, int kOwned>
void run(const Queue& queue, const AttentionProblem<T>& problem) {
  const Index bytes = kTile * (2 * sizeof(Row<T, kWidth>) + sizeof(Softmax<T>));
  const Geometry by_query{Place<T, kWidth, kOwned>::blocks(problem.q), kThreads, bytes};
  if (!problem.grad_k) return launch(queue, forward<T, kWidth, kOwned>, by_query, problem);
  const auto& [batch, heads, length, width] = problem.q.size;
  auto* softmaxes = queue.scratch<Softmax<T>>(batch * heads * length);
  const Geometry by_key{Place<T, kWidth, kOwned>::blocks(problem.k), kThreads, bytes};
  launch(queue, backward_queries<T, kWidth, kOwned>, by_query, problem, softmaxes);
  launch(queue, backward_keys<T, kWidth, kOwned>, by_key, problem, softmaxes);
}

}  // namespace

template <class T>
void attention(const Queue& queue, const AttentionProblem<T>& problem) {
  const Index width = problem.q.size[3];
  if (width > 16) throw std::invalid_argument("the CUDA kernel takes heads up to 16 wide");
  if constexpr (sizeof(T) == 4) {
    if (width <= 4) return run<T, 4, 2>(queue, problem);
    if (width <= 8) return run<T, 8, 2>(queue, problem);
  }
  run<T, 16, 1>(queue, problem);
}

template void attention(const Queue&, const AttentionProblem<float>&);
template void attention(const Queue&, const AttentionProblem<double>&);

}  // namespace physio_ext::cuda
