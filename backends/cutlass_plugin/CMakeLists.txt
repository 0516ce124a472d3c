# libreprise_cutlass.so holds the CUDA runtime that CUTLASS needs, so libreprise.so does without.
if(NOT REPRISE_WITH_CUDA OR NOT NVCC)
  message(FATAL_ERROR "REPRISE_CUTLASS needs the CUDA device, and nvcc from CUDA 13")
endif()

find_program(REPRISE_PYTHON python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin)
execute_process(
  COMMAND ${REPRISE_PYTHON} -c
          "import importlib.util as u; print(u.find_spec('cutlass_library').submodule_search_locations[0])"
  OUTPUT_VARIABLE cutlass_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(CUTLASS_INCLUDE_DIR cutlass/version.h HINTS ${cutlass_package}/source/include)
if(NOT EXISTS "${CUTLASS_INCLUDE_DIR}/cutlass/version.h")
  message(FATAL_ERROR "REPRISE_CUTLASS needs CUTLASS's headers. Run pip install nvidia-cutlass, "
                      "or pass -DCUTLASS_INCLUDE_DIR=/path/to/cutlass/include")
endif()

set(CMAKE_CUDA_COMPILER ${NVCC})
set(CMAKE_CUDA_ARCHITECTURES 90a-real)
enable_language(CUDA)

add_library(reprise_cutlass MODULE gemm.cu)
set_target_properties(reprise_cutlass PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden
                                                 CUDA_RUNTIME_LIBRARY Static)
target_include_directories(reprise_cutlass PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(reprise_cutlass SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR})
target_compile_options(reprise_cutlass PRIVATE --expt-relaxed-constexpr)
target_link_options(reprise_cutlass PRIVATE LINKER:--exclude-libs,ALL)
