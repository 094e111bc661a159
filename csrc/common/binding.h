// From Python's tensors to views, without torch's headers or library.
//
// physio_ext.ops has checked shapes, dtypes and devices. A binding checks values, then calls the
// kernel without the GIL. std::invalid_argument reaches Python as ValueError.
#pragma once

#include <pybind11/pybind11.h>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "common/isa.h"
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
  const py::tuple sizes = tensor.attr(shape), strides = tensor.attr(stride)();
  for (int axis = 0; axis < kRank; ++axis) {
    view.size[axis] = sizes[axis].cast<Index>();
    view.stride[axis] = strides[axis].cast<Index>();
  }
  view.data = address_of<T>(tensor);
}

// Asks for huge pages under a large, new, contiguous output. Faulting it in 4 KiB at a time can
// take longer than computing it.
template <class T, int kRank>
void prefer_huge_pages([[maybe_unused]] const View<T, kRank>& output) {
#ifdef __linux__
  constexpr std::uintptr_t kHugePage = 2 << 20;
  const auto address = reinterpret_cast<std::uintptr_t>(output.data);
  const std::uintptr_t begin = round_up(address, kHugePage);
  const std::uintptr_t end = (address + output.size[0] * output.stride[0] * sizeof(T)) & -kHugePage;
  if (end > begin) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// Calls call(T{}) with the floating type of the tensor `name`.
template <class Call>
void with_dtype_of(const py::kwargs& tensors, const char* name, Call call) {
  if (tensors[name].attr("itemsize").cast<int>() == sizeof(float)) return call(float{});
  call(double{});
}

// Calls kernel(isa) without the GIL, the instruction set as a compile-time constant.
template <class Kernel>
void launch(Isa isa, Kernel kernel) {
  const py::gil_scoped_release release;
  with_isa(isa, kernel);
}

}  // namespace physio_ext
