find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit_tests ${sources})
target_link_libraries(unit_tests PRIVATE reprise_engine GTest::gtest_main)
# Kernel bodies load vectors through pointers to words, as CUDA code does.
target_compile_options(unit_tests PRIVATE -O1 -fno-strict-aliasing)
reprise_warnings(unit_tests)
add_test(NAME unit_tests COMMAND unit_tests)

add_subdirectory(fuzz)

add_executable(failing_allocations safety/failing_allocations.cpp)
target_link_libraries(failing_allocations PRIVATE reprise)
reprise_warnings(failing_allocations)
