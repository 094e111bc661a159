cmake_minimum_required(VERSION 3.20)
project(physio_ext LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# Bindings are compiled once, kernels once for each instruction set.
file(GLOB bindings CONFIGURE_DEPENDS csrc/*/binding.cpp)
file(GLOB kernels CONFIGURE_DEPENDS csrc/*/cpu*.cpp)

add_library(options INTERFACE)
target_include_directories(options INTERFACE csrc)
target_compile_options(options INTERFACE -Wall -Wextra -ffp-contract=fast -fno-math-errno -fno-trapping-math)
# No vector crosses between code compiled for different instruction sets.
target_compile_options(options INTERFACE -Wno-psabi)
if(CMAKE_CXX_COMPILER_ID MATCHES "Clang" AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Torch's threads are libgomp's. Clang's pragmas would bring libomp, and a second pool of threads.
  target_compile_definitions(options INTERFACE PHYSIO_CALLS_LIBGOMP)
  target_link_libraries(options INTERFACE -l:libgomp.so.1)
else()
  find_package(OpenMP COMPONENTS CXX)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(options INTERFACE OpenMP::OpenMP_CXX)
  else()
    message(WARNING "This compiler has no OpenMP, so the kernels will run on one thread.")
  endif()
endif()

# NO_EXTRAS: link-time optimisation would mix code compiled for different instruction sets.
pybind11_add_module(_C NO_EXTRAS csrc/module.cpp ${bindings})
target_link_libraries(_C PRIVATE options)
# Most of a binding's compile time is pybind11's, so they are compiled as one.
set_target_properties(_C PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

function(add_instruction_set name)
  add_library(${name} OBJECT ${kernels})
  target_link_libraries(${name} PRIVATE options)
  target_compile_definitions(${name} PRIVATE PHYSIO_TARGET=${name})
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(_C PRIVATE ${name})
endfunction()

# Oldest first. Our vector code has a namespace for each set, but the standard library's inline
# functions do not, and of those the linker keeps the first copy that it meets.
add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma)
  option(PHYSIO_EXT_AVX512_ON_AVX2 "For tests: build the 64-byte vectors from AVX2's instructions" OFF)
  if(PHYSIO_EXT_AVX512_ON_AVX2)
    # Without these macros the kernels use no intrinsics, which take only 32 bytes.
    add_instruction_set(avx512 -mavx2 -mfma -U__AVX__ -U__AVX2__)
    target_compile_definitions(_C PRIVATE PHYSIO_AVX512_ON_AVX2)
  else()
    add_instruction_set(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma)
  endif()
endif()

set(PHYSIO_EXT_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO if nvcc is found")
if(PHYSIO_EXT_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  set(PHYSIO_EXT_CUDA ${CMAKE_CUDA_COMPILER})
endif()
if(PHYSIO_EXT_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # the last with PTX, for newer GPUs
  endif()
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)

  file(GLOB cuda_kernels CONFIGURE_DEPENDS csrc/*/cuda*.cu)
  add_library(cuda OBJECT ${cuda_kernels})
  target_include_directories(cuda PRIVATE csrc)
  target_compile_definitions(cuda PRIVATE PHYSIO_TARGET=cuda)
  target_compile_options(cuda PRIVATE --expt-relaxed-constexpr -Xptxas=--warn-on-spills)
  # The runtime is static, so the module loads where there is no toolkit or driver. Its symbols are
  # hidden, so that it and torch's runtime do not mix.
  target_link_libraries(_C PRIVATE cuda CUDA::cudart_static)
  target_link_options(_C PRIVATE LINKER:--exclude-libs,ALL)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  target_compile_definitions(_C PRIVATE PHYSIO_CUDA_ARCHITECTURES="${architectures}")
endif()

install(TARGETS _C DESTINATION physio_ext)
