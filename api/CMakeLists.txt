reprise_find_sources()
add_library(reprise SHARED ${sources})
add_library(Reprise::reprise ALIAS reprise)
set_source_files_properties(dlpack.cpp PROPERTIES COMPILE_OPTIONS "-isystem${DLPACK_INCLUDE_DIR}"
                                                  SKIP_PRECOMPILE_HEADERS ON)
set_target_properties(reprise PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR})
target_include_directories(reprise PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(reprise PRIVATE reprise_toolkit nlohmann_json::nlohmann_json)
target_compile_definitions(reprise PRIVATE REPRISE_VERSION="${PROJECT_VERSION}")
# nodelete: the worker threads outlive any dlclose. statics.cpp explains the wrap.
target_link_options(reprise PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:--no-undefined LINKER:-z,nodelete LINKER:--wrap=__cxa_atexit)
reprise_warnings(reprise)
reprise_build_quickly(reprise)
