set(proto_source ${CMAKE_CURRENT_BINARY_DIR}/onnx-ml.pb.cc)
get_filename_component(proto_folder ${ONNX_PROTO} DIRECTORY)
add_custom_command(
  OUTPUT ${proto_source} ${CMAKE_CURRENT_BINARY_DIR}/onnx-ml.pb.h
  COMMAND protobuf::protoc -I${proto_folder} --cpp_out=lite:${CMAKE_CURRENT_BINARY_DIR} ${ONNX_PROTO}
  DEPENDS ${ONNX_PROTO})
add_library(onnx_proto STATIC ${proto_source})
target_include_directories(onnx_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(onnx_proto PUBLIC protobuf::libprotobuf-lite)

reprise_layer(loaders reprise_ops)
set(embedder ${PROJECT_SOURCE_DIR}/scripts/embed_standard.py)
add_custom_command(
  OUTPUT serialised_standard.cpp
  COMMAND ${REPRISE_PYTHON} ${embedder} serialised_standard.cpp
  DEPENDS ${embedder} ${ONNX_PROTO})
target_sources(reprise_loaders PRIVATE serialised_standard.cpp)
target_link_libraries(reprise_loaders PRIVATE onnx_proto nlohmann_json::nlohmann_json PkgConfig::PCRE2
                                              PkgConfig::IMAGE_CODECS PkgConfig::TENSOR_FILE_CODECS)
