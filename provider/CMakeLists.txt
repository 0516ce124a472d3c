# Only ONNX Runtime's headers are needed: it hands the provider its functions when it loads it.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h HINTS ${PROJECT_SOURCE_DIR}/.venv/include
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
if(NOT ONNXRUNTIME_INCLUDE_DIR)
  message(WARNING "The provider for ONNX Runtime is left out: set ONNXRUNTIME_INCLUDE_DIR")
  return()
endif()

reprise_find_sources()
add_library(reprise_ort_provider MODULE ${sources})
target_include_directories(reprise_ort_provider SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_include_directories(reprise_ort_provider PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(reprise_ort_provider PRIVATE ORT_API_MANUAL_INIT)
target_link_libraries(reprise_ort_provider PRIVATE reprise onnx_proto nlohmann_json::nlohmann_json
                                                   Threads::Threads)
# nodelete: the thread of terminate.cpp, and tensors that a program still holds, outlive a dlclose.
target_link_options(reprise_ort_provider PRIVATE LINKER:--no-undefined LINKER:-z,nodelete
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
reprise_warnings(reprise_ort_provider)
reprise_build_quickly(reprise_ort_provider)
