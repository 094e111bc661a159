// Convolution, ReLU and mean in one pass, and the gradients of the weights and biases.
//
// A filter is cut into groups of four taps, and positions into tiles of four (winograd.h). With x
// transformed to [point, tile, channel], what a tile of outputs reads is `depth` consecutive
// values, so the convolution is one small matrix product for each point, and so is its weight
// gradient.
//
// Filters lie across the lanes. A job is a panel of two vectors of filters, over one slice of the
// batch, in order; sums are in T. Activations stay in cache, and one bit of each is kept.
#include "common/buffer.h"
#include "common/panels.h"
#include "common/threads.h"
#include "common/winograd.h"
#include "conv_relu_mean/problem.h"

namespace physio_ext {
namespace PHYSIO_TARGET {
namespace {

using Transform = Winograd<kTile>;
constexpr int kPoints = Transform::kPoints;
constexpr int kTilesInWord = 32 / kTile;  // of `active`
constexpr int kSpan = 15 * kTilesInWord;  // tiles worked on at a time

// x as [B, point, tile, channel], padded with zeros.
template <class T>
class TransformedInput {
 public:
  explicit TransformedInput(const ConvProblem<T>& problem)
      : channels(problem.x.size[1]),
        groups(divide_up<Index>(problem.weight.size[2], kTile)),
        depth(groups * channels),
        tiles(divide_up<Index>(problem.positions(), kTile)),
        plane_((tiles + groups - 1) * channels) {
    values_.reserve(problem.x.size[0] * kPoints * plane_);
    parallel_for(problem.x.size[0], problem.threads, [&] {
      return [&, padded = Buffer<T>(kTile * (plane_ + channels))](Index b) {
        transform(problem.x, b, padded.data());
      };
    });
  }

  // [tiles from `tile` on, depth]
  Matrix<const T> at(Index b, int point, Index tile) const {
    return {&values_[(b * kPoints + point) * plane_ + tile * channels], channels, 1};
  }

  const Index channels, groups, depth, tiles;

 private:
  // `padded` is [position in tile, tile, channel], so the loop over tiles and channels vectorises.
  void transform(View<const T, 3> x, Index b, T* padded) {
    const Index phase = plane_ + channels;
    for (Index t = 0; t < x.size[2]; ++t) {
      T* to = padded + t % kTile * phase + t / kTile * channels;
      for (Index c = 0; c < channels; ++c) to[c] = x(b, c, t);
    }
    PHYSIO_UNROLL
    for (int p = 0; p < kPoints; ++p) {
      T* to = &values_[(b * kPoints + p) * plane_];
      for (Index i = 0; i < plane_; ++i) {
        T samples[kPoints];
        for (int j = 0; j < kPoints; ++j)
          samples[j] = padded[j % kTile * phase + j / kTile * channels + i];
        to[i] = Transform::samples_to_point(p, samples);
      }
    }
  }

  const Index plane_;
  Buffer<T> values_;
};

template <class T>
class PanelWorker {
  using V = Vec<T>;
  using Words = typename VectorOf<std::uint32_t, kLanes<T>>::Unaligned;

 public:
  static constexpr int kFilters = kPanel<T>;

  PanelWorker(const ConvProblem<T>& problem, const TransformedInput<T>& input)
      : problem_(problem), input_(input) {
    taps_.reserve(kPoints * input.depth * kFilters);
    products_.reserve(kPoints * kSpan * kFilters);
  }

  void operator()(Index job) {
    [[maybe_unused]] const FlushDenormals flush;
    const Index slice = job % problem_.slices, batch = problem_.x.size[0];
    const Index begin = batch * slice / problem_.slices,
                end = batch * (slice + 1) / problem_.slices;
    first_filter_ = job / problem_.slices * kFilters;
    if (problem_.means) {
      transform_weights();
      for (Index b = begin; b < end; ++b) forward(b);
    } else {
      taps_.clear();
      V grad_bias[kVectors] = {};
      for (Index b = begin; b < end; ++b) backward(b, grad_bias);
      write_grad_weight(slice);
      for (int v = 0; v < kVectors; ++v) {
        scatter(v, grad_bias[v], [&](Index o) -> T& { return problem_.grad_bias(slice, o); });
      }
    }
  }

 private:
  // Panels [point, depth] of transformed weights, or of their gradients.
  V* taps(int point, Index k = 0) const {
    return reinterpret_cast<V*>(taps_.data()) + (point * input_.depth + k) * kVectors;
  }
  // Panels [point, tile] of products, or of their gradients.
  V* products(int point, Index tile = 0) const {
    return reinterpret_cast<V*>(products_.data()) + (point * kSpan + tile) * kVectors;
  }
  static T* panel(V* vectors) { return reinterpret_cast<T*>(vectors); }
  Words* word(Index b, Index tile, int v) const {
    return reinterpret_cast<Words*>(
        &problem_.active(b, tile / kTilesInWord, first_filter_ + v * kLanes<T>));
  }

  // Vector v of the panel from, or to, an array over filters.
  template <class Element>
  V gather(int v, Element element) const {
    T values[kLanes<T>] = {};
    const Index first = first_filter_ + v * kLanes<T>;
    const int count = std::min<Index>(kLanes<T>, problem_.weight.size[0] - first);
    for (int lane = 0; lane < count; ++lane) values[lane] = element(first + lane);
    return load(values);
  }
  template <class Element>
  void scatter(int v, V values, Element element) const {
    const Index first = first_filter_ + v * kLanes<T>;
    const int count = std::min<Index>(kLanes<T>, problem_.weight.size[0] - first);
    for (int lane = 0; lane < count; ++lane) element(first + lane) = values[lane];
  }

  // Calls visit(k, v, channel, first tap, taps) for each group of taps.
  template <class Visit>
  void for_groups(Visit visit) const {
    for (int v = 0; v < kVectors; ++v) {
      for (Index c = 0; c < input_.channels; ++c) {
        for (Index g = 0; g < input_.groups; ++g) {
          const int count = std::min<Index>(kTile, problem_.weight.size[2] - g * kTile);
          visit(g * input_.channels + c, v, c, g * kTile, count);
        }
      }
    }
  }

  void transform_weights() {
    for_groups([&](Index k, int v, Index c, Index first, int count) {
      V group[kTile] = {};
      for (int j = 0; j < count; ++j) {
        group[j] = gather(v, [&](Index o) { return problem_.weight(o, c, first + j); });
      }
      PHYSIO_UNROLL
      for (int p = 0; p < kPoints; ++p) taps(p, k)[v] = Transform::to_point(p, group);
    });
  }

  void write_grad_weight(Index slice) const {
    for_groups([&](Index k, int v, Index c, Index first, int count) {
      V at_points[kPoints];
      for (int p = 0; p < kPoints; ++p) at_points[p] = taps(p, k)[v];
      PHYSIO_UNROLL
      for (int j = 0; j < kTile; ++j) {
        if (j >= count) continue;
        scatter(v, Transform::from_points<kTile>(j, at_points),
                [&](Index o) -> T& { return problem_.grad_weight(slice, o, c, first + j); });
      }
    });
  }

  void forward(Index b) {
    const Index positions = problem_.positions();
    V totals[kVectors] = {};
    for (Index first = 0; first < input_.tiles; first += kSpan) {
      const int count = std::min<Index>(kSpan, input_.tiles - first);
      for (int p = 0; p < kPoints; ++p) {
        multiply<false>(count, input_.depth, input_.at(b, p, first), panel(taps(p)),
                        panel(products(p)));
      }
      for (int v = 0; v < kVectors; ++v) {
        const V bias = gather(v, [&](Index o) { return problem_.bias(o); });
        V total{};
        Bits<V> bits{};
        for (int i = 0; i < count; ++i) {
          V at_points[kPoints], in_tile{};
          for (int p = 0; p < kPoints; ++p) at_points[p] = products(p, i)[v];
          Bits<V> tile_bits{};
          PHYSIO_UNROLL
          for (int j = 0; j < kTile; ++j) {
            if ((first + i) * kTile + j >= positions) continue;
            const V activation = Transform::from_points<kTile>(j, at_points) + bias;
            in_tile += relu(activation);
            tile_bits |= bit_cast<Bits<V>>(activation > 0) & (1u << j);
          }
          total += in_tile;
          bits |= tile_bits << (i % kTilesInWord * kTile);
          if ((i + 1) % kTilesInWord == 0 || i + 1 == count) {
            *word(b, first + i, v) = __builtin_convertvector(bits, Words);
            bits = Bits<V>{};
          }
        }
        totals[v] += total;
      }
    }
    for (int v = 0; v < kVectors; ++v) {
      scatter(v, totals[v] / T(positions), [&](Index o) -> T& { return problem_.means(b, o); });
    }
  }

  void backward(Index b, V (&grad_bias)[kVectors]) {
    for (Index first = 0; first < input_.tiles; first += kSpan) {
      const int count = std::min<Index>(kSpan, input_.tiles - first);
      for (int v = 0; v < kVectors; ++v) {
        const V gradient =
            gather(v, [&](Index o) { return problem_.grad_means(b, o); }) / T(problem_.positions());
        V passed{};
        for (int i = 0; i < count; ++i) {
          const Bits<V> bits = __builtin_convertvector(*word(b, first + i, v), Bits<V>) >>
                               (i % kTilesInWord * kTile);
          V in_tile[kTile];
          PHYSIO_UNROLL
          for (int j = 0; j < kTile; ++j) in_tile[j] = (bits & (1u << j)) == 0 ? V{} : gradient;
          PHYSIO_UNROLL
          for (int p = 0; p < kPoints; ++p) products(p, i)[v] = Transform::to_point(p, in_tile);
          passed += (in_tile[0] + in_tile[1]) + (in_tile[2] + in_tile[3]);
        }
        grad_bias[v] += passed;
      }
      for (int p = 0; p < kPoints; ++p) {
        multiply<true>(input_.depth, count, input_.at(b, p, first).transposed(), panel(products(p)),
                       panel(taps(p)));
      }
    }
  }

  const ConvProblem<T>& problem_;
  const TransformedInput<T>& input_;
  Index first_filter_ = 0;
  Buffer<T> taps_, products_;
};

}  // namespace
}  // namespace PHYSIO_TARGET

template <Isa, class T>
void conv_relu_mean(const ConvProblem<T>& problem) {
  using Worker = PHYSIO_TARGET::PanelWorker<T>;
  const PHYSIO_TARGET::TransformedInput<T> input(problem);
  const Index panels = divide_up<Index>(problem.weight.size[0], Worker::kFilters);
  parallel_for(panels * problem.slices, problem.threads, [&] { return Worker(problem, input); });
}

template void conv_relu_mean<PHYSIO_TARGET::kIsa>(const ConvProblem<float>&);
template void conv_relu_mean<PHYSIO_TARGET::kIsa>(const ConvProblem<double>&);

}  // namespace physio_ext
