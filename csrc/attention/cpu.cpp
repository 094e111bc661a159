// Attention, tile by tile, with an online softmax. The backward pass computes the weights again.
//
// Queries lie across the lanes, so a head of any width fills them, and the softmax needs no sum
// over lanes. A tile is a block of keys against a panel of queries. For the gradients of the keys
// and values the tiles are transposed, which puts keys across the lanes.
//
// A job is a run of one head's queries. Sums are in T, over a tile and then over tiles. Backwards,
// a head's runs depend on the shapes alone, and their sums are added in order.
#include "attention/problem.h"
#include "common/activations.h"
#include "common/buffer.h"
#include "common/panels.h"

namespace physio_ext {
namespace PHYSIO_TARGET {
namespace {

constexpr int kKeyPanels = 3, kQueryPanels = 4;
template <class T>
constexpr Index kKeys = kKeyPanels * kPanel<T>;  // in a block
template <class T>
constexpr Index kQueries = kQueryPanels * kPanel<T>;

// A head of an array, from one position on: [positions, d].
template <class T>
Matrix<T> head_of(const View<T, 4>& array, Index head, Index first = 0) {
  return {&array(head / array.size[1], head % array.size[1], first, 0), array.stride[2],
          array.stride[3]};
}
template <class T>
Matrix<const T> reading(Matrix<T> matrix) {
  return {matrix.data, matrix.row_stride, matrix.column_stride};
}

// A compact copy of some positions of a head.
template <class T>
class Copy {
 public:
  Copy(Index positions, Index width) : width_(width), stride_(scratch_stride<T>(width)) {
    values_.reserve(positions * stride_);
  }

  void fill(Matrix<const T> from, Index positions, T factor = 1) {
    for (Index i = 0; i < positions; ++i) {
      T* to = &values_[i * stride_];
      for (Index c = 0; c < width_; ++c) to[c] = from(i, c) * factor;
    }
  }
  Matrix<const T> from(Index first) const { return {&values_[first * stride_], stride_, 1}; }

 private:
  const Index width_, stride_;
  Buffer<T> values_;
};

// What both directions do: hold a head's keys and values and a block of queries, and score them.
template <class T>
class Scorer {
 protected:
  explicit Scorer(const AttentionProblem<T>& problem)
      : problem_(problem),
        width_(problem.q.size[3]),
        length_(problem.k.size[2]),
        keys_(length_, width_),
        values_(length_, width_),
        queries_(kQueries<T>, width_) {
    query_panels_.reserve(width_ * kQueries<T>);
  }

  void take_queries(Index head, Index first, Index count) {
    if (head != head_) {
      head_ = head;
      keys_.fill(head_of(problem_.k, head), length_);
      values_.fill(head_of(problem_.v, head), length_);
    }
    queries_.fill(head_of(problem_.q, head, first), count, problem_.sign());
    for (Index i = 0; i < count; i += kPanel<T>) {
      to_panel(queries_.from(i), count - i, width_, &query_panels_[i * width_]);
    }
  }

  // Fills the tile with the products of `count` keys and the panel that starts at query i, and
  // calls see(v, products) for each vector.
  template <class See>
  PHYSIO_INLINE void score(Index key, Index count, Index i, See see) {
    multiply_then(count, width_, keys_.from(key), &query_panels_[i * width_],
                  [&](Index offset, int v, Vec<T> products) PHYSIO_LAMBDA {
                    store(tile_ + offset, products);
                    see(v, products);
                  });
  }

  // Replaces the tile's products by finish(v, weights relative to `largest`).
  template <class Finish>
  PHYSIO_INLINE void exponentiate(Index count, const Vec<T> (&largest)[kVectors], Finish finish) {
    const T sharpness = problem_.sharpness();
    const auto rows = [&](T* cells, auto size) PHYSIO_LAMBDA {
      constexpr int kCells = decltype(size)::value * kVectors;
      Vec<T> weights[kCells];
      for (int i = 0; i < kCells; ++i) {
        weights[i] = (load(cells + i * kLanes<T>) - largest[i % kVectors]) * sharpness;
      }
      exp2_nonpositive(weights);
      for (int i = 0; i < kCells; ++i)
        store(cells + i * kLanes<T>, finish(i % kVectors, weights[i]));
    };
    Index j = 0;
    for (; j + 3 <= count; j += 3) rows(tile_ + j * kPanel<T>, std::integral_constant<int, 3>{});
    for (; j < count; ++j) rows(tile_ + j * kPanel<T>, std::integral_constant<int, 1>{});
  }

  const AttentionProblem<T>& problem_;
  const Index width_, length_;
  Copy<T> keys_, values_, queries_;  // the queries have the scale's sign
  Buffer<T> query_panels_;
  Index head_ = -1;
  alignas(64) T tile_[kKeys<T> * kPanel<T>] = {};
};

template <class T>
class Forward : Scorer<T> {
  using V = Vec<T>;
  using Scorer<T>::problem_, Scorer<T>::width_, Scorer<T>::length_, Scorer<T>::tile_;

 public:
  explicit Forward(const AttentionProblem<T>& problem) : Scorer<T>(problem) {
    sums_.reserve(width_ * kQueries<T>);
  }

  void run(Index head, Index first, Index count) {
    this->take_queries(head, first, count);
    std::fill_n(largest_, kQueries<T>, std::numeric_limits<T>::lowest());
    std::fill_n(total_, kQueries<T>, 0);
    sums_.clear();
    for (Index key = 0; key < length_; key += kKeys<T>) {
      const Index keys = std::min(kKeys<T>, length_ - key);
      for (Index i = 0; i < count; i += kPanel<T>) {
        weigh(key, keys, i);
        multiply<true>(width_, keys, this->values_.from(key).transposed(), tile_,
                       &sums_[i * width_]);
      }
    }
    for (Index i = 0; i < count; i += kPanel<T>) {
      for (int v = 0; v < kPanel<T>; v += kLanes<T>) rescale(i, v, 1 / load(total_ + i + v));
      from_panel(&sums_[i * width_], count - i, width_, head_of(problem_.output, head, first + i));
    }
    const Matrix<T> softmax = head_of(problem_.softmax, head, first);
    for (Index i = 0; i < count; ++i) {
      softmax(i, 0) = largest_[i];
      softmax(i, 1) = total_[i];
    }
  }

 private:
  // Fills the tile with weights, relative to the largest so far.
  __attribute__((noinline)) void weigh(Index key, Index keys, Index i) {
    const T sharpness = problem_.sharpness();
    V largest[kVectors], total[kVectors] = {};
    for (int v = 0; v < kVectors; ++v) largest[v] = load(largest_ + i + v * kLanes<T>);
    this->score(key, keys, i,
                [&](int v, V products) PHYSIO_LAMBDA { largest[v] = max(largest[v], products); });
    this->exponentiate(keys, largest, [&](int v, V weights) PHYSIO_LAMBDA {
      total[v] += weights;
      return weights;
    });
    for (int v = 0; v < kVectors; ++v) {
      const Index query = i + v * kLanes<T>;
      const V factor = exp2_nonpositive((load(largest_ + query) - largest[v]) * sharpness);
      store(largest_ + query, largest[v]);
      store(total_ + query, load(total_ + query) * factor + total[v]);
      rescale(i, v * kLanes<T>, factor);
    }
  }

  PHYSIO_INLINE void rescale(Index i, int lane, V factor) {
    T* sums = &sums_[i * width_ + lane];
    for (Index c = 0, width = width_; c < width; ++c) {
      store(sums + c * kPanel<T>, load(sums + c * kPanel<T>) * factor);
    }
  }

  T largest_[kQueries<T>], total_[kQueries<T>];
  Buffer<T> sums_;  // panels of weighted values
};

template <class T>
class Backward : Scorer<T> {
  using V = Vec<T>;
  using Scorer<T>::problem_, Scorer<T>::width_, Scorer<T>::length_, Scorer<T>::tile_;

 public:
  explicit Backward(const AttentionProblem<T>& problem)
      : Scorer<T>(problem), grad_(kQueries<T>, width_) {
    for (Buffer<T>* panels : {&grad_panels_, &grad_queries_}) panels->reserve(width_ * kQueries<T>);
    for (Buffer<T>* panels : {&grad_keys_, &grad_values_}) {
      panels->reserve(width_ * round_up<Index>(length_, kPanel<T>));
    }
  }

  // Writes the gradients of a run of queries, and what they add to those of the keys and values.
  void run(Index head, Index begin, Index end, Matrix<T> grad_k, Matrix<T> grad_v) {
    grad_keys_.clear();
    grad_values_.clear();
    for (Index first = begin; first < end; first += kQueries<T>) {
      run_block(head, first, std::min(kQueries<T>, end - first));
    }
    scale(grad_keys_.data(), length_, std::abs(problem_.scale));
    for (Index j = 0; j < length_; j += kPanel<T>) {
      from_panel<T>(&grad_keys_[j * width_], length_ - j, width_,
                    {&grad_k(j, 0), grad_k.row_stride, 1});
      from_panel<T>(&grad_values_[j * width_], length_ - j, width_,
                    {&grad_v(j, 0), grad_v.row_stride, 1});
    }
  }

 private:
  void run_block(Index head, Index first, Index count) {
    this->take_queries(head, first, count);
    take_gradients(head, first, count);
    grad_queries_.clear();
    for (Index key = 0; key < length_; key += kKeys<T>) {
      const Index keys = std::min(kKeys<T>, length_ - key);
      for (Index i = 0; i < count; i += kPanel<T>) {
        differentiate(key, keys, i);
        multiply<true>(width_, keys, this->keys_.from(key).transposed(), grad_tile_,
                       &grad_queries_[i * width_]);
      }
      for (Index j = 0; j < keys; j += kPanel<T>) {
        multiply<true>(width_, count, grad_.from(0).transposed(), weights_ + j * kQueries<T>,
                       &grad_values_[(key + j) * width_]);
        multiply<true>(width_, count, this->queries_.from(0).transposed(),
                       grad_logits_ + j * kQueries<T>, &grad_keys_[(key + j) * width_]);
      }
    }
    scale(grad_queries_.data(), count, problem_.scale);
    for (Index i = 0; i < count; i += kPanel<T>) {
      from_panel(&grad_queries_[i * width_], count - i, width_,
                 head_of(problem_.grad_q, head, first + i));
    }
  }

  void scale(T* panels, Index positions, T factor) const {
    const Index size = round_up<Index>(positions, kPanel<T>) * width_;
    for (Index i = 0; i < size; ++i) panels[i] *= factor;
  }

  void take_gradients(Index head, Index first, Index count) {
    const Matrix<T> softmax = head_of(problem_.softmax, head, first);
    for (Index i = 0; i < kQueries<T>; ++i) {
      largest_[i] = i < count ? softmax(i, 0) : 0;
      share_[i] = i < count ? 1 / softmax(i, 1) : 0;
    }
    grad_.fill(head_of(problem_.grad, head, first), count);
    for (Index i = 0; i < count; i += kPanel<T>) {
      T *grad = &grad_panels_[i * width_], *output = grad_queries_.data();
      to_panel(grad_.from(i), count - i, width_, grad);
      to_panel(reading(head_of(problem_.output, head, first + i)), count - i, width_, output);
      // Summed in the order of `multiply`, so that a weight of exactly 1 has no gradient.
      for (int v = 0; v < kPanel<T>; v += kLanes<T>) {
        V sum{};
        for (Index begin = 0; begin < width_; begin += kTermsInRun) {
          V run{};
          for (Index c = begin; c < std::min(begin + kTermsInRun, width_); ++c) {
            run += load(output + c * kPanel<T> + v) * load(grad + c * kPanel<T> + v);
          }
          sum += run;
        }
        store(expected_ + i + v, sum);
      }
    }
  }

  // Fills the tiles with the weights and the logits' gradients, and transposes both.
  __attribute__((noinline)) void differentiate(Index key, Index keys, Index i) {
    const T *share = share_ + i, *expected = expected_ + i;
    V largest[kVectors];
    for (int v = 0; v < kVectors; ++v) largest[v] = load(largest_ + i + v * kLanes<T>);
    this->score(key, keys, i, [](int, V) {});
    this->exponentiate(keys, largest, [=](int v, V weights) PHYSIO_LAMBDA {
      return weights * load(share + v * kLanes<T>);
    });
    multiply_then(keys, width_, this->values_.from(key), &grad_panels_[i * width_],
                  [&](Index offset, int v, V grad_weights) PHYSIO_LAMBDA {
                    store(grad_tile_ + offset,
                          load(tile_ + offset) * (grad_weights - load(expected + v * kLanes<T>)));
                  });
    for (Index j = 0; j < keys; j += kPanel<T>) {
      const Index from = j * kPanel<T>, to = j * kQueries<T> + i * kPanel<T>;
      to_panel<T>({tile_ + from, kPanel<T>, 1}, kPanel<T>, kPanel<T>, weights_ + to);
      to_panel<T>({grad_tile_ + from, kPanel<T>, 1}, kPanel<T>, kPanel<T>, grad_logits_ + to);
    }
  }

  Copy<T> grad_;
  Buffer<T> grad_panels_, grad_queries_, grad_keys_, grad_values_;
  // For each query: 1 / the softmax's denominator, and the weighted mean of its weights' gradients.
  T largest_[kQueries<T>], share_[kQueries<T>], expected_[kQueries<T>];
  alignas(64) T grad_tile_[kKeys<T> * kPanel<T>] = {};
  alignas(64) T weights_[kKeys<T> * kQueries<T>], grad_logits_[kKeys<T> * kQueries<T>];
};

template <class T>
void forward(const AttentionProblem<T>& problem, Index heads) {
  const Index length = problem.q.size[2];
  const Groups runs(length, divide_up(length, divide_up<Index>(4 * problem.threads, heads)),
                    kQueries<T>);
  parallel_for(heads * runs.count, problem.threads, [&] {
    return [&, worker = Forward<T>(problem)](Index job) mutable {
      [[maybe_unused]] const FlushDenormals flush;
      const Index begin = runs.first(job % runs.count), end = runs.end(job % runs.count);
      for (Index first = begin; first < end; first += kQueries<T>) {
        worker.run(job / runs.count, first, std::min(kQueries<T>, end - first));
      }
    };
  });
}

template <class T>
void backward(const AttentionProblem<T>& problem, Index heads) {
  const Index length = problem.q.size[2], keys = problem.k.size[2], width = problem.k.size[3];
  // Few heads are cut into runs to fill the threads. Runs after the first sum into `extra`.
  const Index wanted = std::min(divide_up<Index>(16, heads), std::max<Index>(length / 512 * 2, 2));
  const Groups runs(length, divide_up(length, wanted), kPanel<T>);
  const Index later = std::max<Index>(runs.count - 1, 0);
  Buffer<T> extra;
  extra.reserve(2 * heads * later * keys * width);
  const auto sums = [&](const View<T, 4>& gradient, Index head, Index run) -> Matrix<T> {
    if (run == 0) return head_of(gradient, head);
    const Index which = &gradient == &problem.grad_v;
    return {&extra[((which * heads + head) * later + run - 1) * keys * width], width, 1};
  };
  parallel_for(heads * (later + 1), problem.threads, [&] {
    return [&, worker = Backward<T>(problem)](Index job) mutable {
      [[maybe_unused]] const FlushDenormals flush;
      const Index head = job / (later + 1), run = job % (later + 1);
      worker.run(head, runs.first(run), runs.end(run), sums(problem.grad_k, head, run),
                 sums(problem.grad_v, head, run));
    };
  });
  parallel_for(later ? 2 * heads : 0, problem.threads, [&] {
    return [&](Index job) {
      const View<T, 4>& gradient = job % 2 ? problem.grad_v : problem.grad_k;
      const Matrix<T> total = sums(gradient, job / 2, 0);
      for (Index run = 1; run <= later; ++run) {
        const Matrix<T> part = sums(gradient, job / 2, run);
        for (Index j = 0; j < keys; ++j) {
          T *to = &total(j, 0), *from = &part(j, 0);
          for (Index c = 0; c < width; ++c) to[c] += from[c];
        }
      }
    };
  });
}

}  // namespace
}  // namespace PHYSIO_TARGET

template <Isa, class T>
void attention(const AttentionProblem<T>& problem) {
  const Index heads = problem.q.size[0] * problem.q.size[1];
  if (heads == 0) return;
  problem.grad_k ? PHYSIO_TARGET::backward(problem, heads) : PHYSIO_TARGET::forward(problem, heads);
}

template void attention<PHYSIO_TARGET::kIsa>(const AttentionProblem<float>&);
template void attention<PHYSIO_TARGET::kIsa>(const AttentionProblem<double>&);

}  // namespace physio_ext
