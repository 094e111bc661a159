#include "common/cuda.cuh"

namespace physio_ext::cuda {
namespace {

__global__ void nothing() {}

}  // namespace

// The driver may be absent or too old, or the build may hold no code for this architecture.
std::string fault_of(int device) {
  cudaFuncAttributes attributes;
  cudaError_t status = cudaSetDevice(device);
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, nothing);
  cudaGetLastError();
  return status == cudaSuccess ? "" : cudaGetErrorString(status);
}

}  // namespace physio_ext::cuda
