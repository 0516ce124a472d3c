reprise_layer(ops reprise_runtime)
target_link_libraries(reprise_ops PRIVATE Eigen3::Eigen)

# The CPU kernels' inner loops are left to the compiler to vectorise. Nothing reads errno or the
# floating-point flags after them.
function(vectorise source)
  set(options -O3 -fno-math-errno -fno-trapping-math ${ARGN})
  set_source_files_properties(primitives/${source} PROPERTIES COMPILE_OPTIONS "${options}"
                                                              SKIP_PRECOMPILE_HEADERS ON)
endfunction()
vectorise(gemm/cpu_gemm.cpp -fassociative-math -fno-signed-zeros)
vectorise(gemm/split_weights.cpp)
set(sources map/cpu map/interpreter map/lanes)
if(CMAKE_BUILD_TYPE MATCHES "^Rel")  # under a sanitizer, these would not repay their compile time
  list(APPEND sources attention/cpu conv/cpu delta_rule/cpu map/quantisers map/vector_math norm/cpu quantise/cpu
                      recurrent/cpu reduce/cpu softmax/cpu)
endif()
foreach(source ${sources})
  vectorise(${source}.cpp)
endforeach()

function(add_eigen_gemm instruction_set)
  set(target eigen_gemm_${instruction_set})
  add_library(${target} OBJECT primitives/gemm/cpu_eigen.cpp)
  target_compile_options(${target} PRIVATE ${ARGN})
  target_compile_definitions(${target} PRIVATE RP_INSTRUCTION_SET=${instruction_set})
  target_link_libraries(${target} PRIVATE Eigen3::Eigen reprise_runtime)
  target_sources(reprise_ops PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_eigen_gemm(avx2 -mavx2 -mfma)
  add_eigen_gemm(avx512 -mavx512f -mavx512dq -mfma)
endif()

# Kernels are compiled at run time, so their source goes into the library.
file(GLOB_RECURSE device_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     *.h *.cuh *.cu ${PROJECT_SOURCE_DIR}/runtime/tensors/device/*)
list(FILTER device_files INCLUDE REGEX "/device/")
list(TRANSFORM device_files PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE device_paths)
add_custom_command(
  OUTPUT device_files.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${device_files}"
          -DOUTPUT=device_files.cpp -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${device_paths} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  VERBATIM)
target_sources(reprise_ops PRIVATE device_files.cpp)
