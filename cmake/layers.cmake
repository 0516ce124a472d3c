function(reprise_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
                                           $<$<BOOL:${REPRISE_WERROR}>:-Werror>)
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
endfunction()
