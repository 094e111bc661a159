// The switching VAR as an emission model: log-densities on the way forwards, and moments and the
// gradient of y on the way back, a block at a time.
//
// Densities (whitening.h) are computed in T. Moments are summed as outer_sum.h describes.
// forward_backward/cpu_solve.cpp divides the work.
#include <optional>
#include <vector>

#include "common/threads.h"
#include "forward_backward/outer_sum.h"
#include "svar/features.h"
#include "svar/whitening.h"

namespace physio_ext {
namespace PHYSIO_TARGET {
namespace {

// The entries of outer(x, x) to sum: its lower triangle, less those that only intercepts need.
template <class T>
std::vector<std::pair<int, int>> needed_pairs(const SvarProblem<T>& problem) {
  std::vector<std::pair<int, int>> pairs;
  for (int i = 0; problem.moments && i < problem.features(); ++i) {
    const bool only_count = i == problem.features() - 1 && !problem.intercepts;
    for (int j = only_count ? i : 0; j <= i; ++j) pairs.emplace_back(i, j);
  }
  return pairs;
}

// What all threads share.
template <class T>
class SvarModel : public EmissionModel<T> {
 public:
  SvarModel(const ChainProblem<T>& chain, const SvarProblem<T>& problem)
      : problem(problem),
        modes(chain.modes),
        pairs(needed_pairs(problem)),
        padded_modes(round_up(modes, kLanes<T>)),
        weights(Index{problem.channels()} * problem.features() * padded_modes),
        log_peaks(padded_modes),
        moments(std::min(chain.batch, kMostShards), modes * pairs.size()) {
    std::vector<double> factor(problem.channels() * problem.channels());
    std::vector<double> w(problem.channels() * problem.features());
    for (int k = 0; k < modes; ++k) {
      log_peaks[k] = whiten(problem, k, factor.data(), w.data());
      if (std::isnan(log_peaks[k])) {
        throw std::invalid_argument("covariances[" + std::to_string(k) +
                                    "] is not positive definite");
      }
      for (std::size_t i = 0; i < w.size(); ++i) weights[i * padded_modes + k] = w[i];
    }
  }

  std::unique_ptr<Emissions<T>> for_layout(Lanes lanes) override;

  void write_moments() const {
    std::vector<double> total(modes * pairs.size());
    moments.write_total(total.data());
    const double* next = total.data();
    for (int k = 0; k < modes; ++k) {
      std::fill_n(&problem.moments(k, 0, 0), problem.moments.stride[0], 0);
      for (const auto& [i, j] : pairs)
        problem.moments(k, i, j) = problem.moments(k, j, i) = *next++;
    }
  }

  const SvarProblem<T>& problem;
  const int modes;
  const std::vector<std::pair<int, int>> pairs;
  const int padded_modes;
  Buffer<T> weights;    // parameter rows [D,F], in either layout
  Buffer<T> log_peaks;  // one parameter row
  ShardSums moments;    // [K,pairs]
};

template <class T, Lanes kLayout>
class SvarEmissions : public Emissions<T> {
  using L = Layout<T, kLayout>;
  using V = Vec<T>;
  using Block = Features<T, L::kSequences>;

 public:
  explicit SvarEmissions(SvarModel<T>& model)
      : model_(model), problem_(model.problem), layout_(model.modes), features_(problem_) {
    if (problem_.moments) {
      products_.reserve(model.pairs.size() * Block::kStride);
      moments_.emplace(layout_, model.pairs.size());
    }
    if (problem_.grad_y) pulls_.reserve(kBlock * problem_.channels() * layout_.plane_size());
  }

  void open(const Tile& tile) override {
    tile_ = tile;
    if (moments_) moments_->reset();
    for (int lane = 0; problem_.grad_y && lane < tile.size; ++lane) clear_grad_y(lane);
  }

  bool fill(Index first, int count, T* rows) override {
    features_.read(tile_, first);
    features_.refuse_infinities(tile_, first);
    const L layout = layout_;
    const T* evidence = features_.plane(problem_.features() - 1);
    const T* log_peaks = model_.log_peaks.data();
    for_residuals(count, [=](Index t, int d, Index v, V residual) PHYSIO_LAMBDA {
      T* row = rows + t * layout.plane_size();
      const V so_far =
          d > 0 ? layout.get(row, v).x
                : L::per_sequence(evidence + t * L::kSequences) * layout.parameter(log_peaks, v).x;
      layout.set(row, v, {so_far - residual * residual});
    });
    return false;
  }

  void absorb(Index first, int count, const T* rows) override {
    if (!moments_ && !problem_.grad_y) return;
    features_.read(tile_, first);
    if (moments_) add_moments(count, rows);
    if (problem_.grad_y) add_grad_y(first, count, rows);
  }

  void close(LaneSet keep, Index shard) override {
    if (moments_) fold_moments();
    for (int lane = 0; lane < tile_.size; ++lane) {
      // An impossible sequence has zero weights, but its features may have overflowed.
      if (problem_.grad_y && !keep[lane]) clear_grad_y(lane);
      if (!moments_ || !keep[lane]) continue;
      double* sums = model_.moments.shard(shard);
      for (int k = 0; k < layout_.modes; ++k) {
        for (std::size_t pair = 0; pair < model_.pairs.size(); ++pair)
          *sums++ += (*moments_)(pair, k, lane);
      }
    }
  }

 private:
  const T* weights(int d, int feature) const {
    return &model_.weights[(Index{d} * problem_.features() + feature) * model_.padded_modes];
  }

  // Calls visit(t, d, v, (W x[t])[d]) for each step of the block, rounded up to a register block.
  template <class Visit>
  PHYSIO_INLINE void for_residuals(int count, Visit visit) const {
    constexpr int kSteps = 8;
    static_assert(kBlock % kSteps == 0);
    const L layout = layout_;
    const int used = problem_.features() - !problem_.intercepts;
    const Index weight_stride = model_.padded_modes;
    for (int d = 0; d < problem_.channels(); ++d) {
      const T* row = weights(d, 0);
      for (Index t0 = 0; t0 < count; t0 += kSteps) {
        const T* x = features_.plane(0) + t0 * L::kSequences;
        for (Index v = 0; v < layout.vectors(); ++v) {
          V sums[kSteps] = {};
          for (Index f = 0; f < used; ++f) {
            const V weight = layout.parameter(row + f * weight_stride, v).x;
            PHYSIO_UNROLL
            for (int t = 0; t < kSteps; ++t)
              sums[t] += weight * L::per_sequence(x + f * Block::kStride + t * L::kSequences);
          }
          PHYSIO_UNROLL
          for (int t = 0; t < kSteps; ++t) visit(t0 + t, d, v, sums[t]);
        }
      }
    }
  }

  void add_moments(int count, const T* rows) {
    T* product = products_.data();
    for (const auto& [i, j] : model_.pairs) {
      const T *a = features_.plane(i), *b = features_.plane(j);
      for (Index n = 0; n < Block::kPlane; n += L::kWidth) {
        store(product + n, load(a + n) * load(b + n));
      }
      product += Block::kStride;
    }
    const L layout = layout_;
    const T* products = products_.data();
    const bool full = moments_->add(
        count,
        [=](Index t, Index pair)
            PHYSIO_LAMBDA { return layout.mode(products + pair * Block::kStride, t); },
        [=](Index t, Index v)
            PHYSIO_LAMBDA { return layout.get(rows + t * layout.plane_size(), v); });
    if (full) fold_moments();
  }

  void fold_moments() {
    moments_->fold([](int, int, Scaled<V> sum) { return sum.x; });
  }

  // The gradient of x is the sum over modes of -2 × weight × Wᵀ W x.
  void add_grad_y(Index first, int count, const T* rows) {
    const L layout = layout_;
    const int channels = problem_.channels();
    const auto pulls = [&](Index t, int d) {
      return &pulls_[(t * channels + d) * layout.plane_size()];
    };
    for_residuals(count, [&](Index t, int d, Index v, V residual) PHYSIO_LAMBDA {
      layout.set(pulls(t, d), v, {-2 * residual * layout.get(rows + t * layout.plane_size(), v).x});
    });
    const T* evidence = features_.plane(problem_.features() - 1);
    for (int t = 0; t < count; ++t) {
      for (int f = 0; f < problem_.features() - 1; ++f) {
        Scaled<V> sum{};
        for (int d = 0; d < channels; ++d) {
          for (int v = 0; v < layout.vectors(); ++v) {
            sum = multiply_add(layout.get(pulls(t, d), v), layout.parameter(weights(d, f), v), sum);
          }
        }
        const V gradient = L::total(sum).x;
        for (int lane = 0; lane < tile_.size; ++lane) {
          if (!evidence[t * L::kSequences + lane]) continue;
          features_.add_gradient(problem_.grad_y, tile_.sequence[lane], first + t, f / channels,
                                 f % channels, gradient[lane]);
        }
      }
    }
  }

  void clear_grad_y(int lane) const {
    std::fill_n(&problem_.grad_y(tile_.sequence[lane], 0, 0),
                problem_.y.size[1] * problem_.channels(), 0);
  }

  SvarModel<T>& model_;
  const SvarProblem<T>& problem_;
  const L layout_;
  Tile tile_;
  Block features_;
  Buffer<T> products_;  // planes of x[i] × x[j]
  Buffer<T> pulls_;     // rows [step, channel] of -2 × weight × residual
  std::optional<OuterSum<L>> moments_;
};

template <class T>
std::unique_ptr<Emissions<T>> SvarModel<T>::for_layout(Lanes lanes) {
  if (lanes == Lanes::modes) return std::make_unique<SvarEmissions<T, Lanes::modes>>(*this);
  return std::make_unique<SvarEmissions<T, Lanes::sequences>>(*this);
}

}  // namespace
}  // namespace PHYSIO_TARGET

template <Isa, class T>
void svar(const ChainProblem<T>& chain, const SvarProblem<T>& problem) {
  PHYSIO_TARGET::SvarModel<T> model(chain, problem);
  PHYSIO_TARGET::solve(chain, model);
  if (problem.moments) model.write_moments();
}

template void svar<PHYSIO_TARGET::kIsa>(const ChainProblem<float>&, const SvarProblem<float>&);
template void svar<PHYSIO_TARGET::kIsa>(const ChainProblem<double>&, const SvarProblem<double>&);

}  // namespace physio_ext
