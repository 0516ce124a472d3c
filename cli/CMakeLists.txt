file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(infer ${sources})
# The engine is reached through the shared library only. The static ones read tensor files.
target_link_libraries(infer PRIVATE reprise reprise_loaders CLI11::CLI11
                                    nlohmann_json::nlohmann_json)
target_include_directories(infer PRIVATE ${PROJECT_SOURCE_DIR}/include)
reprise_warnings(infer)
reprise_build_quickly(infer)
