if(NOT SKBUILD)
  execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()
find_package(nanobind CONFIG REQUIRED)

# From Python 3.12 on, one module serves every later version too.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_native NB_STATIC STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_native PRIVATE opforge opforge_flags ${CMAKE_DL_LIBS})

# The adapter is many small functions, called for each of thousands of tensors.
include(CheckIPOSupported)
check_ipo_supported(RESULT has_lto)
set_target_properties(_native PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE ${has_lto})

# The type stub is written from the built module.
set(stub "${PROJECT_BINARY_DIR}/python/opforge/_native.pyi")
nanobind_add_stub(_native_stub MODULE _native OUTPUT "${stub}" PYTHON_PATH $<TARGET_FILE_DIR:_native>
  DEPENDS _native)

if(SKBUILD)
  install(FILES "${stub}" DESTINATION .)
  set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
  install(TARGETS _native LIBRARY DESTINATION .)
  install(FILES opforge_patch.pth DESTINATION "${SKBUILD_PLATLIB_DIR}")
  return()
endif()

# In a build tree the package is laid out in <build>/python, with links to its sources.
set(package "${PROJECT_BINARY_DIR}/python/opforge")
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
file(MAKE_DIRECTORY "${package}")
file(CREATE_LINK "${PROJECT_BINARY_DIR}/bin" "${package}/bin" SYMBOLIC)
file(GLOB parts CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/opforge" opforge/[a-z]* opforge/_[a-z]*
  opforge/__*__.py)
foreach(part IN LISTS parts)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/opforge/${part}" "${package}/${part}" SYMBOLIC)
endforeach()
