# physio_ext._C with no CPU kernels, and with the CUDA sources compiled as C++ against include/.
cmake_minimum_required(VERSION 3.20)
project(physio_ext_emulator LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

set(csrc ${PROJECT_SOURCE_DIR}/../../csrc CACHE PATH "The sources to emulate")
file(GLOB bindings CONFIGURE_DEPENDS ${csrc}/module.cpp ${csrc}/*/binding.cpp)
file(GLOB kernels CONFIGURE_DEPENDS ${csrc}/*/cuda*.cu)
set(sanitizers -fsanitize=address,alignment,bounds,signed-integer-overflow -fno-sanitize-recover=all)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
include_directories(include ${csrc})
add_compile_definitions(PHYSIO_TARGET=cuda PHYSIO_WITHOUT_CPU PHYSIO_CUDA_ARCHITECTURES="emulated")
add_compile_options(-g1 -Wall -Wextra -Wno-unknown-pragmas)

# nvcc fuses multiplications and additions too.
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(kernels OBJECT ${kernels})
target_compile_options(
  kernels PRIVATE -xc++ -O2 -mfma -ffp-contract=fast -fno-strict-aliasing ${sanitizers})

# Not sanitized: it switches stacks, and is where the time goes.
add_library(scheduler OBJECT emulator.cpp)
target_compile_options(scheduler PRIVATE -O2)

pybind11_add_module(_C NO_EXTRAS ${bindings})
set_target_properties(_C PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(_C PRIVATE -fsanitize=address)
target_link_libraries(_C PRIVATE kernels scheduler)
target_link_options(_C PRIVATE ${sanitizers})
