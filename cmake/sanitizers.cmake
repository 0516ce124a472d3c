# For the builds of scripts/test-sanitizers and scripts/fuzz, which pass it as CMAKE_PROJECT_INCLUDE.
set(REPRISE_SANITIZE "" CACHE STRING "Sanitizers for all the code: address,undefined or thread")
option(REPRISE_FUZZ "Build the libFuzzer harnesses, and count coverage for them; needs Clang" OFF)

if(REPRISE_SANITIZE)
  add_compile_options(-fsanitize=${REPRISE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -g1 -Wno-deprecated-declarations)
  add_link_options(-fsanitize=${REPRISE_SANITIZE})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    # A shared runtime, which can be preloaded into Python.
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=lib/linux
                    OUTPUT_VARIABLE runtimes OUTPUT_STRIP_TRAILING_WHITESPACE)
    add_link_options(-shared-libsan LINKER:-rpath,${runtimes})
  endif()
endif()
if(REPRISE_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

function(reprise_adjust_targets)
  # Parsing the standard library is most of an unoptimised build's time.
  set(headers algorithm filesystem functional future map memory mutex numeric optional random ranges
              set span string unordered_map variant vector)
  list(TRANSFORM headers REPLACE ".+" "<\\0>")
  foreach(target reprise_runtime reprise_ops reprise_loaders reprise_graphs reprise_engine
                 reprise_toolkit reprise infer)
    if(TARGET ${target})
      target_precompile_headers(${target} PRIVATE ${headers})
    endif()
  endforeach()
  # A C caller may put any int in an enum, and the API reads it in order to refuse it.
  target_compile_options(reprise PRIVATE -fno-sanitize=enum)
  # Nearly every test spends its time in these.
  set_source_files_properties(ops/map/lanes.cpp ops/map/cpu.cpp TARGET_DIRECTORY reprise_ops
                              PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O1)
endfunction()
cmake_language(DEFER CALL reprise_adjust_targets)
