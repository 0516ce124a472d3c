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

function(reprise_precompile_own target header)
  target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/${header})
  # Or Clang would refuse one from ccache whose headers have since been touched.
  target_compile_options(${target} PRIVATE "SHELL:-Xclang -fno-pch-timestamp")
endfunction()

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
  # So is parsing a layer's common headers. GCC's builds must leave them out: ccache would look at
  # the last precompiled header to find the next, and could miss an edit.
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    reprise_precompile_own(reprise_ops ops/ir/registry.h)
    reprise_precompile_own(reprise_loaders loaders/onnx/import.h)
    reprise_precompile_own(reprise_graphs ops/ir/builder.h)
    reprise_precompile_own(reprise_engine engine/model.h)
    reprise_precompile_own(reprise engine/runner/runner.h)
    reprise_precompile_own(infer cli/library.h)
  endif()
  # A C caller may put any int in an enum, and the API reads it in order to refuse it.
  target_compile_options(reprise PRIVATE -fno-sanitize=enum)
  # Nearly every test spends its time in these.
  set_source_files_properties(ops/primitives/map/lanes.cpp ops/primitives/map/cpu.cpp TARGET_DIRECTORY reprise_ops
                              PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O1)
endfunction()
cmake_language(DEFER CALL reprise_adjust_targets)
