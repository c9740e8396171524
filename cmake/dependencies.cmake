# Finds every dependency, and names all the missing ones at once.
# A library that is linked needs its licence text in third-party-licences/.

set(missing "")

# Defines deps::<name> from a header and, where given, a library. Static libraries come first, so
# that an install needs nothing but the C and C++ runtimes.
function(opforge_dependency name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER;PACKAGE" "LIBRARY;HINTS")
  find_path(OPFORGE_${name}_INCLUDE "${arg_HEADER}" HINTS ${arg_HINTS})
  if(arg_LIBRARY)
    find_library(OPFORGE_${name}_LIBRARY NAMES ${arg_LIBRARY} NAMES_PER_DIR)
  endif()
  if(NOT OPFORGE_${name}_INCLUDE OR (arg_LIBRARY AND NOT OPFORGE_${name}_LIBRARY))
    set(missing ${missing} "${arg_HEADER}: ${arg_PACKAGE}" PARENT_SCOPE)
    return()
  endif()
  add_library(deps::${name} INTERFACE IMPORTED)
  target_include_directories(deps::${name} INTERFACE "${OPFORGE_${name}_INCLUDE}")
  target_link_libraries(deps::${name} INTERFACE ${OPFORGE_${name}_LIBRARY})
endfunction()

opforge_dependency(fmt HEADER fmt/core.h PACKAGE libfmt-dev)
opforge_dependency(cli11 HEADER CLI/CLI.hpp PACKAGE libcli11-dev)
opforge_dependency(toml HEADER toml++/toml.h PACKAGE libtomlplusplus-dev)
opforge_dependency(json HEADER nlohmann/json.hpp PACKAGE nlohmann-json3-dev)
opforge_dependency(sqlite HEADER sqlite3.h LIBRARY libsqlite3.a sqlite3 PACKAGE libsqlite3-dev)
opforge_dependency(hiredis HEADER hiredis/hiredis.h LIBRARY libhiredis.a hiredis PACKAGE libhiredis-dev)
opforge_dependency(sodium HEADER sodium.h LIBRARY libsodium.a sodium PACKAGE libsodium-dev)
opforge_dependency(uring HEADER liburing.h LIBRARY liburing.a uring PACKAGE liburing-dev)
opforge_dependency(cuda HEADER cuda.h HINTS ${OPFORGE_CUDA_HINTS}
  PACKAGE "pip install nvidia-cuda-runtime, or set CUDA_HOME")
opforge_dependency(nvrtc HEADER nvrtc.h HINTS ${OPFORGE_CUDA_HINTS}
  PACKAGE "pip install nvidia-cuda-nvrtc, or set CUDA_HOME")

if(OPFORGE_PYTHON)
  find_package(Python 3.10 COMPONENTS Interpreter Development.Module
    OPTIONAL_COMPONENTS Development.SABIModule)
  if(NOT Python_Development.Module_FOUND)
    list(APPEND missing "Python.h: python3-dev")
  endif()
  # See python/interruption.cpp.
  add_link_options(LINKER:--wrap=PyEval_RestoreThread)
endif()

if(missing)
  list(JOIN missing "\n  " missing)
  message(FATAL_ERROR "These headers are missing. Each has its package on Debian and Ubuntu:\n  ${missing}")
endif()

find_package(Threads REQUIRED)
