# opforge-inspect, with Clang linked in: shared, it would need 213 MB of libraries and start slowly.

find_program(OPFORGE_LLVM_CONFIG NAMES llvm-config-22 llvm-config
  HINTS ${OPFORGE_CLANG_HINTS} PATH_SUFFIXES bin)
if(OPFORGE_LLVM_CONFIG)
  execute_process(COMMAND "${OPFORGE_LLVM_CONFIG}" --version --includedir --libdir
    OUTPUT_VARIABLE answers OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  string(REPLACE "\n" ";" answers "${answers}")
  list(POP_FRONT answers llvm_version llvm_includes llvm_libraries)
endif()
find_library(OPFORGE_zlib_LIBRARY NAMES libz.a z HINTS "${llvm_libraries}")
find_library(OPFORGE_zstd_LIBRARY NAMES libzstd.a zstd HINTS "${llvm_libraries}")

if(NOT llvm_version MATCHES "^22\\." OR NOT EXISTS "${llvm_libraries}/libclangTooling.a"
    OR NOT EXISTS "${llvm_libraries}/libLLVMSupport.a"
    OR NOT OPFORGE_zlib_LIBRARY OR NOT OPFORGE_zstd_LIBRARY)
  set(level FATAL_ERROR)
  if(OPFORGE_INSPECTOR STREQUAL "AUTO")
    set(level WARNING)
  endif()
  message(${level} "opforge-inspect cannot be built, and .cu files load only with it. It needs the "
    "static libraries of Clang 22: apt install libclang-22-dev llvm-22-dev libzstd-dev zlib1g-dev")
  unset(OPFORGE_LLVM_CONFIG CACHE)
  return()
endif()

# The linker takes from these only what is used.
file(GLOB archives "${llvm_libraries}/libclang[A-Z]*.a" "${llvm_libraries}/libLLVM[A-Zi]*.a")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(opforge_inspect ${sources})
opforge_embed(opforge_inspect stub_files builder/inspect/excerpt.hpp
  "${CMAKE_CURRENT_SOURCE_DIR}" stubs/*.cuh)
opforge_embed(opforge_inspect host_macro_files builder/inspect/host_macros.hpp
  "${CMAKE_CURRENT_SOURCE_DIR}" host_macros.txt)
target_include_directories(opforge_inspect SYSTEM PRIVATE "${llvm_includes}")
# GCC 12 sees a null pointer in Clang's headers, on a path that is never taken.
target_compile_options(opforge_inspect PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-nonnull>)
target_link_libraries(opforge_inspect PRIVATE opforge_builder
  -Wl,--start-group ${archives} -Wl,--end-group ${OPFORGE_zlib_LIBRARY} ${OPFORGE_zstd_LIBRARY})
# With fixed addresses there are no tables to relocate at each start.
target_link_options(opforge_inspect PRIVATE -no-pie LINKER:--build-id $<$<CONFIG:Release>:-s>)
set_target_properties(opforge_inspect PROPERTIES
  OUTPUT_NAME opforge-inspect
  RUNTIME_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/opforge")
add_dependencies(opforge_helper opforge_inspect)

# Clang's own headers, such as stddef.h, for an extension's host code.
file(COPY "${llvm_libraries}/clang/22/include" DESTINATION "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/opforge/clang"
  REGEX "/(hlsl|opencl|riscv|hexagon|hvx|altivec|vecintrin|velintrin|ppc_|zos_|arm_(sve|sme|mve|cde)|sanitizer|fuzzer|xray|profile|orc)[^/]*$" EXCLUDE)
