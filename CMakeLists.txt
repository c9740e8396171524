cmake_minimum_required(VERSION 3.25)

if(NOT DEFINED CMAKE_TOOLCHAIN_FILE)
  set(CMAKE_TOOLCHAIN_FILE "${CMAKE_CURRENT_SOURCE_DIR}/toolchain.cmake")
endif()
set(CMAKE_BUILD_TYPE Release CACHE STRING "Debug, Release, RelWithDebInfo or MinSizeRel")
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(opforge VERSION ${version} LANGUAGES CXX)

option(OPFORGE_PREBUILD "Build every op into a bundle, and install it" OFF)
set(OPFORGE_ARCH_LIST "" CACHE STRING "The bundle's targets; if empty, as for `opforge build`")
set(OPFORGE_INSPECTOR AUTO CACHE STRING "Build opforge-inspect: ON, OFF, or AUTO for where Clang is")
option(OPFORGE_PYTHON "Build the Python package" OFF)
option(OPFORGE_DEVELOPER "Build the tests, benchmarks and examples" OFF)

set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries go, relative to the prefix")
include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/embed.cmake)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The build tree has the shape of an install, since the library finds its helper by relative path.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR}")
file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")

add_library(opforge_flags INTERFACE)
target_include_directories(opforge_flags INTERFACE "${PROJECT_SOURCE_DIR}" include)
target_compile_definitions(opforge_flags INTERFACE OPFORGE_VERSION="${PROJECT_VERSION}")
target_compile_options(opforge_flags INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -ffunction-sections -fdata-sections
  $<$<CONFIG:Release>:-O2>
  # GCC 12 sees overlapping copies in std::string that are not there (GCC bug 105329).
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
target_link_options(opforge_flags INTERFACE LINKER:--gc-sections)

# A layer is a static library of the sources in its folder. It may use only those added before it.
function(opforge_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/(main|builder/inspect/.*|extension/module/.*)\\.cpp$")
  add_library(opforge_${name} STATIC ${sources})
  target_link_libraries(opforge_${name} PUBLIC opforge_flags ${ARGN})
endfunction()

add_subdirectory(support)
add_subdirectory(cache)
add_subdirectory(builder)
add_subdirectory(ops)
add_subdirectory(api)
add_subdirectory(cli)
if(OPFORGE_PYTHON)
  add_subdirectory(python)
endif()
if(OPFORGE_DEVELOPER)
  add_subdirectory(examples)
  add_subdirectory(bench)
  add_subdirectory(tests)
endif()

include(cmake/install.cmake)
