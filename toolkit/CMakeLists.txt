reprise_layer(toolkit reprise_engine)
target_link_libraries(reprise_toolkit PRIVATE nlohmann_json::nlohmann_json)

# Only OpenGL's header is needed: the driver finds the program's own context.
if(REPRISE_OPENGL AND REPRISE_WITH_CUDA)
  find_path(OPENGL_INCLUDE_DIR GL/gl.h)
  if(OPENGL_INCLUDE_DIR)
    target_include_directories(reprise_toolkit SYSTEM PRIVATE ${OPENGL_INCLUDE_DIR})
    set_source_files_properties(cuda/gl_resource.cpp PROPERTIES COMPILE_DEFINITIONS REPRISE_OPENGL)
  elseif(NOT REPRISE_OPENGL STREQUAL "AUTO")
    message(FATAL_ERROR "REPRISE_OPENGL needs GL/gl.h")
  endif()
endif()
