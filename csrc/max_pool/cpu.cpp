// Max pooling. The backward pass finds each maximum again, which is cheaper than reading an index.
//
// Channels lie across the lanes. Forwards a job is a shard of the outputs; backwards it is a
// sample, because windows may overlap. As in torch, NaN wins, and the first of equal values takes
// the gradient.
#include "common/rows.h"
#include "max_pool/problem.h"

namespace physio_ext {
namespace PHYSIO_TARGET {
namespace {

// The part of an output's window that lies inside x.
template <class T>
class Window {
 public:
  PHYSIO_INLINE Window(const MaxPoolProblem<T>& problem, Index b, Index n)
      : first(std::max<Index>(n * problem.stride - problem.padding, 0)),
        count(std::min(n * problem.stride - problem.padding + problem.width, problem.x.size[2]) -
              first),
        values_(&problem.x(b, 0, first)),
        stride_(problem.x.stride[2]) {}

  // The largest values of a vector of channels, and their places in the window.
  template <class Lanes>
  PHYSIO_INLINE std::pair<Vec<T>, Vec<T>> largest(Index c, Lanes lanes) const {
    Vec<T> best = lanes.load(values_ + c), place{}, here{};
    for (Index j = 1; j < count; ++j) {
      const Vec<T> value = lanes.load(values_ + j * stride_ + c);
      const auto wins = (value > best) | (value != value);
      here += 1;
      best = wins ? value : best;
      place = wins ? here : place;
    }
    return {best, place};
  }

  const Index first, count;

 private:
  const T* const values_;
  const Index stride_;
};

template <class T>
void forward(const MaxPoolProblem<T>& problem) {
  Positions(problem.output).in_parallel(problem.threads, [&](Index b, Index n) PHYSIO_LAMBDA {
    const Window<T> window(problem, b, n);
    T* output = &problem.output(b, 0, n);
    for_lanes<T>(problem.x.size[1], [&](Index c, auto lanes) PHYSIO_LAMBDA {
      lanes.store(output + c, window.largest(c, lanes).first);
    });
  });
}

template <class T>
void backward(const MaxPoolProblem<T>& problem, Index b) {
  const Index channels = problem.x.size[1], stride = problem.grad_x.stride[2];
  Index cleared = 0;
  const auto clear_until = [&](Index end) {
    for (; cleared < end; ++cleared) std::fill_n(&problem.grad_x(b, 0, cleared), channels, 0);
  };
  for (Index n = 0; n < problem.grad.size[2]; ++n) {
    const Window<T> window(problem, b, n);
    clear_until(window.first + window.count);
    const T* grad = &problem.grad(b, 0, n);
    T* grad_x = &problem.grad_x(b, 0, window.first);
    for_lanes<T>(channels, [&](Index c, auto lanes) PHYSIO_LAMBDA {
      const Vec<T> place = window.largest(c, lanes).second, gradient = lanes.load(grad + c);
      Vec<T> here{};
      for (Index j = 0; j < window.count; ++j, here += 1) {
        T* to = grad_x + j * stride + c;
        lanes.store(to, lanes.load(to) + (place == here ? gradient : Vec<T>{}));
      }
    });
  }
  clear_until(problem.x.size[2]);
}

}  // namespace
}  // namespace PHYSIO_TARGET

template <Isa, class T>
void max_pool(const MaxPoolProblem<T>& problem) {
  if (problem.output) PHYSIO_TARGET::forward(problem);
  if (!problem.grad_x) return;
  parallel_for(problem.x.size[0], problem.threads,
               [&] { return [&](Index b) { PHYSIO_TARGET::backward(problem, b); }; });
}

template void max_pool<PHYSIO_TARGET::kIsa>(const MaxPoolProblem<float>&);
template void max_pool<PHYSIO_TARGET::kIsa>(const MaxPoolProblem<double>&);

}  // namespace physio_ext
