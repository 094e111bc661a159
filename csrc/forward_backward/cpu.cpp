// Emissions that are given as an array of log-densities [B,T,K]. A step of NaN is a gap.
#include <stdexcept>
#include <string>

#include "forward_backward/emissions.h"

namespace physio_ext {
namespace PHYSIO_TARGET {
namespace {

template <class T, Lanes kLayout>
class GivenEmissions : public Emissions<T> {
  using L = Layout<T, kLayout>;

 public:
  explicit GivenEmissions(View<const T, 3> log_emission)
      : log_emission_(log_emission), layout_(log_emission.size[2]) {}

  void open(const Tile& tile) override { tile_ = tile; }

  // Values are checked here, while they are in cache, and not in a pass of their own.
  bool fill(Index first, int count, T* rows) override {
    gather_rows(layout_, tile_, log_emission_, first, count, rows);
    auto ordinary = Vec<T>{} == 0, ruled_out = ~ordinary;
    for (Index i = 0; i < count * layout_.plane_size(); i += L::kWidth) {
      ordinary &= load(rows + i) < kInfinity<T>;
      ruled_out |= load(rows + i) == -kInfinity<T>;
    }
    if (any_lane(~ordinary)) clear_gaps(first, count, rows);
    return any_lane(ruled_out);
  }

 private:
  void clear_gaps(Index first, int count, T* rows) const {
    for (int t = 0; t < count; ++t) {
      for (int lane = 0; lane < tile_.size; ++lane) {
        T* row = rows + t * layout_.plane_size() + lane;
        const bool gap = std::isnan(row[0]);
        for (int k = 0; k < layout_.modes; ++k) {
          T& value = row[k * L::kSequences];
          if (value == kInfinity<T> || std::isnan(value) != gap) {
            throw std::invalid_argument(
                "log_emission[" + std::to_string(tile_.sequence[lane]) + ", " +
                std::to_string(first + t) +
                (value == kInfinity<T> ? "] holds +inf"
                                       : "] is NaN for some modes only; a gap is NaN for all"));
          }
          if (gap) value = 0;
        }
      }
    }
  }

  View<const T, 3> log_emission_;
  L layout_;
  Tile tile_;
};

template <class T>
class GivenModel : public EmissionModel<T> {
 public:
  explicit GivenModel(View<const T, 3> log_emission) : log_emission_(log_emission) {}

  std::unique_ptr<Emissions<T>> for_layout(Lanes lanes) override {
    if (lanes == Lanes::modes)
      return std::make_unique<GivenEmissions<T, Lanes::modes>>(log_emission_);
    return std::make_unique<GivenEmissions<T, Lanes::sequences>>(log_emission_);
  }

 private:
  View<const T, 3> log_emission_;
};

}  // namespace
}  // namespace PHYSIO_TARGET

template <Isa, class T>
void forward_backward(const ChainProblem<T>& problem, View<const T, 3> log_emission) {
  PHYSIO_TARGET::GivenModel<T> model(log_emission);
  PHYSIO_TARGET::solve(problem, model);
}

template void forward_backward<PHYSIO_TARGET::kIsa>(const ChainProblem<float>&,
                                                    View<const float, 3>);
template void forward_backward<PHYSIO_TARGET::kIsa>(const ChainProblem<double>&,
                                                    View<const double, 3>);

}  // namespace physio_ext
