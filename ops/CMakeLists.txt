reprise_layer(ops reprise_runtime)
target_link_libraries(reprise_ops PRIVATE Eigen3::Eigen)
set_source_files_properties(primitives/map/lanes.cpp primitives/map/cpu.cpp PROPERTIES COMPILE_OPTIONS -O3
                                                                 SKIP_PRECOMPILE_HEADERS ON)

function(add_float_product instruction_set)
  set(target product_${instruction_set})
  add_library(${target} OBJECT primitives/gemm/product_eigen.cpp)
  target_compile_options(${target} PRIVATE ${ARGN})
  target_compile_definitions(${target} PRIVATE RP_INSTRUCTION_SET=${instruction_set})
  target_link_libraries(${target} PRIVATE Eigen3::Eigen reprise_runtime)
  target_sources(reprise_ops PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_float_product(avx2 -mavx2 -mfma)
  add_float_product(avx512 -mavx512f -mavx512dq -mfma)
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
