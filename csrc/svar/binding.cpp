#include "forward_backward/binding.h"

#include "svar/problem.h"

namespace physio_ext {
namespace {

void require(bool condition, const char* name, int mode, const char* fault) {
  if (!condition) throw std::invalid_argument(name + ("[" + std::to_string(mode) + "] ") + fault);
}

// The kernel refuses a covariance that it cannot factor, and an infinite y.
template <class T>
void check_parameters(const SvarProblem<T>& problem, int modes) {
  for (int k = 0; k < modes; ++k) {
    for (int i = 0; i < problem.channels(); ++i) {
      require(!problem.intercepts || std::isfinite(problem.intercepts(k, i)), "intercepts", k,
              "is not finite");
      for (int j = 0; j < problem.channels(); ++j) {
        for (int p = 0; p < problem.lags(); ++p) {
          require(std::isfinite(problem.coefficients(k, p, i, j)), "coefficients", k,
                  "is not finite");
        }
        require(std::isfinite(problem.covariances(k, i, j)), "covariances", k, "is not finite");
        require(problem.is_symmetric_at(k, i, j), "covariances", k, "is not symmetric");
      }
    }
  }
}

}  // namespace

void bind_svar(py::module_& module) {
  module.def("svar", [](Target target, int threads, Task task, const py::kwargs& tensors) {
    with_dtype_of(tensors, "y", [&](auto zero) {
      SvarProblem<decltype(zero)> problem;
      read(tensors, "y", problem.y);
      read(tensors, "coefficients", problem.coefficients);
      read(tensors, "covariances", problem.covariances);
      read(tensors, "intercepts", problem.intercepts);
      read(tensors, "moments", problem.moments);
      read(tensors, "grad_y", problem.grad_y);
      const auto chain = read_chain(target, task, threads, problem.y, tensors);
      if (target.is_cpu()) check_parameters(problem, chain.modes);
      target.launch([&](auto set) { svar<set.value>(chain, problem); },
                    [&](auto queue) { cuda::svar(queue, chain, problem); });
    });
  });
}

}  // namespace physio_ext
