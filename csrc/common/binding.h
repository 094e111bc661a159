// From Python's tensors to views, without torch's headers or library.
//
// physio_ext.ops has checked shapes, dtypes and devices. On the CPU a binding checks values, then
// calls the kernel without the GIL. On a GPU it reads no values. std::invalid_argument reaches
// Python as ValueError.
#pragma once

#include <pybind11/pybind11.h>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "common/isa.h"
#include "common/queue.h"
#include "common/view.h"

namespace physio_ext {

namespace py = pybind11;

// The keyword argument `name`, or a null handle if it is absent or None.
inline py::handle given(const py::kwargs& tensors, const char* name) {
  const py::handle tensor = PyDict_GetItemString(tensors.ptr(), name);
  return tensor.is_none() ? py::handle() : tensor;
}

// Attribute names are interned once: looking one up by a new string misses Python's caches.
template <class T>
T* address_of(py::handle tensor) {
  static const py::handle data_ptr = PyUnicode_InternFromString("data_ptr");
  return tensor ? reinterpret_cast<T*>(tensor.attr(data_ptr)().cast<std::uintptr_t>()) : nullptr;
}

// The keyword argument `name` as a view, which is empty if it was not given.
template <class T, int kRank>
void read(const py::kwargs& tensors, const char* name, View<T, kRank>& view) {
  static const py::handle shape = PyUnicode_InternFromString("shape"),
                          stride = PyUnicode_InternFromString("stride");
  const py::handle tensor = given(tensors, name);
  if (!tensor) return;
  view.data = address_of<T>(tensor);
  // An input from a buffer or a mapped file may start at any byte. The call keeps its copy alive.
  if (reinterpret_cast<std::uintptr_t>(view.data) % alignof(T)) {
    tensors[name] = tensor.attr("clone")();
    return read(tensors, name, view);
  }
  const py::tuple sizes = tensor.attr(shape), strides = tensor.attr(stride)();
  for (int axis = 0; axis < kRank; ++axis) {
    view.size[axis] = sizes[axis].cast<Index>();
    view.stride[axis] = strides[axis].cast<Index>();
  }
}

// Calls call(T{}) with the floating type of the tensor `name`.
template <class Call>
void with_dtype_of(const py::kwargs& tensors, const char* name, Call call) {
  if (tensors[name].attr("itemsize").cast<int>() == sizeof(float)) return call(float{});
  call(double{});
}

// Where a kernel runs: the first argument of every binding. Python gives an Isa for the CPU, or
// (device, stream, allocate) for a GPU.
class Target {
 public:
  Target() = default;
  explicit Target(py::handle given) : given_(given) {}

  bool is_cpu() const { return !PyTuple_Check(given_.ptr()); }

  // Asks for huge pages under a large, new, dense output. Faulting it in 4 KiB at a time can take
  // longer than computing it.
  template <class T, int kRank>
  void prefer_huge_pages([[maybe_unused]] const View<T, kRank>& output) const {
#ifdef __linux__
    constexpr std::uintptr_t kHugePage = 2 << 20;
    const auto address = reinterpret_cast<std::uintptr_t>(output.data);
    const std::uintptr_t begin = round_up(address, kHugePage);
    const std::uintptr_t end =
        (address + output.size[0] * output.stride[0] * sizeof(T)) & -kHugePage;
    if (is_cpu() && end > begin)
      madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
  }

  // Calls on_cpu(isa) without the GIL, the instruction set as a compile-time constant, or else
  // on_gpu(queue). Both are generic, so that a build compiles only those that it has kernels for.
  template <class OnCpu, class OnGpu = std::nullptr_t>
  void launch([[maybe_unused]] OnCpu on_cpu, [[maybe_unused]] OnGpu on_gpu = nullptr) const {
#ifndef PHYSIO_WITHOUT_CPU
    if (is_cpu()) {
      const Isa isa = given_.cast<Isa>();
      const py::gil_scoped_release release;
      return with_isa(isa, on_cpu);
    }
#endif
#ifdef PHYSIO_CUDA_ARCHITECTURES
    if constexpr (!std::is_null_pointer_v<OnGpu>) {
      if (!is_cpu()) return on_gpu(queue());
    }
#endif
    throw std::invalid_argument("this build of physio_ext has no such kernel for this device");
  }

 private:
  cuda::Queue queue() const {
    const auto [device, stream, allocate] =
        given_.cast<std::tuple<int, std::uintptr_t, py::object>>();
    return {device, reinterpret_cast<void*>(stream), [allocate = allocate](Index bytes) {
              return reinterpret_cast<void*>(allocate(bytes).template cast<std::uintptr_t>());
            }};
  }

  py::handle given_;
};

}  // namespace physio_ext

template <>
struct pybind11::detail::type_caster<physio_ext::Target> {
  PYBIND11_TYPE_CASTER(physio_ext::Target, const_name("Target"));

  bool load(handle given, bool) {
    value = physio_ext::Target(given);
    return true;
  }
};
