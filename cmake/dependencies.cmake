find_package(Threads REQUIRED)
find_package(Protobuf REQUIRED)
find_package(ZLIB REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.10 REQUIRED)
# These three are used header-only, so that a host program's own copies cannot clash with ours.
find_path(FMT_INCLUDE_DIR fmt/core.h REQUIRED)
find_path(SPDLOG_INCLUDE_DIR spdlog/logger.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

find_program(REPRISE_PYTHON python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin REQUIRED)
if(NOT ONNX_PROTO)
  execute_process(
    COMMAND ${REPRISE_PYTHON} -c
            "import importlib.util as u; print(u.find_spec('onnx').submodule_search_locations[0])"
    OUTPUT_VARIABLE onnx_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT EXISTS "${onnx_folder}/onnx-ml.proto")
    message(FATAL_ERROR "${REPRISE_PYTHON} has no onnx package. Run scripts/setup, or "
                        "pip install 'onnx>=1.22', or pass -DONNX_PROTO=/path/to/onnx-ml.proto")
  endif()
  set(ONNX_PROTO ${onnx_folder}/onnx-ml.proto CACHE FILEPATH "onnx-ml.proto of onnx 1.22 or later")
endif()

# Only headers are needed: the CUDA libraries are opened at run time, when a GPU is used.
set(REPRISE_WITH_CUDA OFF)
if(REPRISE_CUDA)
  find_program(NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
  get_filename_component(toolkit "${NVCC}/../.." ABSOLUTE)
  find_path(CUDA_INCLUDE_DIR nvrtc.h HINTS ${CUDAToolkit_ROOT} ${toolkit} PATH_SUFFIXES include)
  find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDA_INCLUDE_DIR})
  if(CUDA_INCLUDE_DIR AND CUDNN_INCLUDE_DIR)
    set(REPRISE_WITH_CUDA ON)
  elseif(NOT REPRISE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "REPRISE_CUDA needs the headers of CUDA 13 and cuDNN 9")
  endif()
endif()
message(STATUS "CUDA device: ${REPRISE_WITH_CUDA}")
