function(reprise_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
                                           $<$<BOOL:${REPRISE_WERROR}>:-Werror>)
endfunction()

# Takes a third off the build's time. Only the CPU kernels gain from more than -O1, and a file with
# options of its own must skip the precompiled header.
function(reprise_build_quickly target)
  if(NOT target MATCHES "_(runtime|ops)$")
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    target_compile_options(${target} PRIVATE -fpch-preprocess)
    target_precompile_headers(${target} PRIVATE <algorithm> <cmath> <deque> <filesystem> <functional>
                              <future> <map> <optional> <set> <span> <unordered_map> <variant>)
  endif()
endfunction()

# Sets `sources` to what this build compiles of the current folder. Files under a folder named cuda/
# need the toolkit's headers; no_cuda.cpp stands in for them.
function(reprise_find_sources)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  if(REPRISE_WITH_CUDA)
    list(FILTER sources EXCLUDE REGEX "no_cuda\\.cpp$")
  else()
    list(FILTER sources EXCLUDE REGEX "(^|/)cuda/")
  endif()
  set(sources ${sources} PARENT_SCOPE)
endfunction()

# reprise_layer(NAME LIBRARY...) makes the static library reprise_NAME from the current folder.
function(reprise_layer name)
  reprise_find_sources()
  add_library(reprise_${name} STATIC ${sources})
  target_link_libraries(reprise_${name} PUBLIC ${ARGN})
  reprise_warnings(reprise_${name})
  reprise_build_quickly(reprise_${name})
endfunction()
