# Every dependency of the library and of infer. scripts/setup names their Debian packages.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(Protobuf REQUIRED)
# Regular expressions, for the operators on strings.
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
# Each image format's own library. Those that read many formats get some valid files wrong.
pkg_check_modules(IMAGE_CODECS REQUIRED IMPORTED_TARGET libjpeg libopenjp2>=2.5 libpng>=1.6
                  libtiff-4>=4.5 libwebp libwebpdemux)
# Only infer reads tensor files: .npz archives, and JSON with a byte order mark. Of ICU it uses the
# Unicode converters, which need none of ICU's data.
pkg_check_modules(TENSOR_FILE_CODECS REQUIRED IMPORTED_TARGET libzip>=1.5 icu-uc>=60)

find_package(CLI11 2.1 REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.10 REQUIRED)
# These three are used header-only, so that a host program's own copies cannot clash with ours.
find_path(FMT_INCLUDE_DIR fmt/core.h REQUIRED)
find_path(SPDLOG_INCLUDE_DIR spdlog/logger.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

find_program(REPRISE_PYTHON python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin REQUIRED)

# Sets `variable` to a path inside a Python package, unless the user has.
function(reprise_find_in_package variable module path requirement)
  if(${variable})
    return()
  endif()
  execute_process(
    COMMAND ${REPRISE_PYTHON} -c
            "import importlib.util as u; print(u.find_spec('${module}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT folder OR NOT EXISTS "${folder}/${path}")
    message(FATAL_ERROR "${REPRISE_PYTHON} has no ${module} package. Run scripts/setup, or "
                        "pip install '${requirement}', or pass -D${variable}=/path/to/${path}")
  endif()
  set(${variable} ${folder}/${path} CACHE PATH "${path}, as ${requirement} has it")
endfunction()
# The distributions' own onnx and dlpack are too old.
reprise_find_in_package(ONNX_PROTO onnx onnx-ml.proto "onnx>=1.22")
reprise_find_in_package(DLPACK_INCLUDE_DIR tvm_ffi include "apache-tvm-ffi>=0.1.16")

# pip builds without scripts/setup, which fetches these for a checkout. If it fails, the provider is
# left out, with a warning.
if(SKBUILD AND NOT ONNXRUNTIME_INCLUDE_DIR)
  set(headers ${PROJECT_BINARY_DIR}/onnxruntime)
  execute_process(COMMAND ${REPRISE_PYTHON} ${PROJECT_SOURCE_DIR}/scripts/fetch_ort_headers.py ${headers}
                  TIMEOUT 300)
  find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h HINTS ${headers} NO_DEFAULT_PATH)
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
