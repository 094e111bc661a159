// physio_ext._C. Only physio_ext.ops may call it.
#include "common/binding.h"

namespace physio_ext {

void bind_attention(py::module_& module);
void bind_batch_norm(py::module_& module);
void bind_channels_last(py::module_& module);
void bind_conv1d(py::module_& module);
void bind_conv_relu_mean(py::module_& module);
void bind_forward_backward(py::module_& module);
void bind_gates(py::module_& module);
void bind_lstm(py::module_& module);
void bind_max_pool(py::module_& module);
void bind_segment_encoder(py::module_& module);
void bind_segment_stats(py::module_& module);
void bind_svar(py::module_& module);

PYBIND11_MODULE(_C, module) {
  py::enum_<Isa>(module, "Isa")
      .value("baseline", Isa::baseline)
      .value("avx2", Isa::avx2)
      .value("avx512", Isa::avx512);
  module.def("vector_bytes", &vector_bytes);
  module.def("is_supported", &is_supported);
#ifdef PHYSIO_CUDA_ARCHITECTURES
  module.attr("cuda_architectures") = PHYSIO_CUDA_ARCHITECTURES;
  module.def("cuda_fault", &cuda::fault_of);
#else
  module.attr("cuda_architectures") = "";
  module.def("cuda_fault", [](int) { return "it was built without nvcc"; });
#endif

  bind_attention(module);
  bind_batch_norm(module);
  bind_channels_last(module);
  bind_conv1d(module);
  bind_conv_relu_mean(module);
  bind_forward_backward(module);
  bind_gates(module);
  bind_lstm(module);
  bind_max_pool(module);
  bind_segment_encoder(module);
  bind_segment_stats(module);
  bind_svar(module);
}

}  // namespace physio_ext
