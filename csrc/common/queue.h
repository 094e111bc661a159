// Where a CUDA kernel runs, and where its scratch memory comes from. It needs no CUDA header.
#pragma once

#include <algorithm>
#include <functional>
#include <string>

#include "common/view.h"

namespace physio_ext::cuda {

struct Queue {
  int device;
  void* stream;
  // Asks torch for device memory that the stream may use in this call's launches.
  std::function<void*(Index bytes)> allocate;

  // Aligned to 64 bytes, with unspecified values.
  template <class T>
  T* scratch(Index count) const {
    return static_cast<T*>(allocate(std::max<Index>(count, 1) * sizeof(T)));
  }
};

// Why the kernels cannot run on this device, or nothing if they can.
std::string fault_of(int device);

}  // namespace physio_ext::cuda
