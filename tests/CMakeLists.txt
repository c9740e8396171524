find_package(GTest REQUIRED)

# Everything lands in <build>/tests, beside <build>/lib, where the helper is found.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

foreach(suite unit gpu)
  file(GLOB sources CONFIGURE_DEPENDS ${suite}/*.cpp)
  add_executable(${suite}_tests ${sources})
  target_link_libraries(${suite}_tests PRIVATE opforge opforge_ops GTest::gmock GTest::gtest_main)
  # The tests' own code takes longer to optimise than to run.
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
endforeach()

# Tools for the tests in program/.
add_executable(use_op tools/use_op.cpp)
target_link_libraries(use_op PRIVATE opforge opforge_ops)

add_library(faults MODULE tools/faults.cpp)
target_link_libraries(faults PRIVATE opforge_flags ${CMAKE_DL_LIBS})
set_target_properties(faults PROPERTIES CXX_VISIBILITY_PRESET default)

add_library(fake_driver SHARED tools/fake_driver.cpp)
target_link_libraries(fake_driver PRIVATE opforge_flags deps::cuda)
set_target_properties(fake_driver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/fake_driver")
