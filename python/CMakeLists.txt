find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# The package is laid out in <build>/python, with links to its sources.
set(package "${PROJECT_BINARY_DIR}/python/opforge")
nanobind_add_module(_native NB_STATIC NB_SUPPRESS_WARNINGS module.cpp)
target_link_libraries(_native PRIVATE opforge opforge_flags)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")

file(MAKE_DIRECTORY "${package}")
file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/opforge"
  opforge/*.py opforge/*.pyi opforge/py.typed)
foreach(source IN LISTS sources)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/opforge/${source}" "${package}/${source}" SYMBOLIC)
endforeach()
