reprise_layer(runtime Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(reprise_runtime PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(reprise_runtime SYSTEM PUBLIC ${FMT_INCLUDE_DIR}
                           PRIVATE ${SPDLOG_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_compile_definitions(reprise_runtime PRIVATE SPDLOG_FMT_EXTERNAL)
if(REPRISE_WITH_CUDA)
  target_include_directories(reprise_runtime SYSTEM PUBLIC ${CUDA_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR})
  target_compile_definitions(reprise_runtime PRIVATE REPRISE_TOOLKIT="${CUDA_INCLUDE_DIR}/..")
endif()
