# The build folder gets a whole package, so PYTHONPATH=build/python needs no install.
if(NOT Python_EXECUTABLE)
  set(Python_EXECUTABLE ${REPRISE_PYTHON})
endif()
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT SKBUILD AND NOT (Python_FOUND AND nanobind_ROOT))
  message(WARNING "The Python module is left out: it needs Python's headers and nanobind")
  return()
endif()
find_package(nanobind 3 CONFIG REQUIRED)

# One binary serves every Python from 3.11 on. nanobind's own half is the package nanobind-backend.
file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core BACKEND_MODULE nanobind_backend STABLE_ABI_VERSION 3.11
                    NB_SUPPRESS_WARNINGS PROTECT_STACK ${sources})
# Exceptions pass between the module and nanobind's half, so they must share the system's libstdc++.
# A portable build takes from its own only what the oldest system's lacks.
target_link_libraries(_core PRIVATE reprise ${REPRISE_OLDEST_LIBSTDCXX})
target_link_options(_core PRIVATE LINKER:--wrap=__gxx_personality_v0)  # see daemon_threads.cpp
target_include_directories(_core SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
reprise_warnings(_core)

set(package ${CMAKE_CURRENT_BINARY_DIR}/reprise)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/reprise reprise/*)
foreach(entry ${entries})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/reprise/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
if(TARGET reprise_ort_provider)
  set(provider libreprise_ort_provider.so)
  file(CREATE_LINK ../../${provider} ${package}/${provider} SYMBOLIC)
endif()

# The stubs are committed, so that type checkers need no build. A test says when they are stale.
add_custom_target(stubs
  ${Python_EXECUTABLE} -m nanobind.stubgen --quiet -i ${CMAKE_CURRENT_BINARY_DIR} -m reprise._core
  -p ${CMAKE_CURRENT_SOURCE_DIR}/stubs.patterns -o ${CMAKE_CURRENT_SOURCE_DIR}/reprise/_core.pyi
  DEPENDS _core)
