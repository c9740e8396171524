file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(opforge SHARED ${sources})
add_library(opforge::opforge ALIAS opforge)
add_dependencies(opforge opforge_helper)
target_link_libraries(opforge PRIVATE opforge_ops)
target_include_directories(opforge INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(opforge INTERFACE cxx_std_20)
# Our SQLite must not meet another copy in the process. The library is never unloaded, since it
# registers fork handlers and keeps kernels resident.
target_link_options(opforge PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined LINKER:-z,nodelete)
# A wheel cannot hold the links that go with a versioned name.
if(NOT SKBUILD)
  set_target_properties(opforge PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()
