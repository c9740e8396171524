opforge_layer(ops opforge_builder)

# What NVRTC reads: each op's manifest, its kernels, and the arguments that they share with the host.
file(GLOB_RECURSE embedded CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}"
  op.toml *.cuh *arguments.hpp)
list(TRANSFORM embedded PREPEND "${PROJECT_SOURCE_DIR}/" OUTPUT_VARIABLE embedded_paths)
add_custom_command(OUTPUT embedded_files.cpp
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DFILES=${embedded}"
    -DOUTPUT=embedded_files.cpp -P "${PROJECT_SOURCE_DIR}/cmake/embed.cmake"
  DEPENDS ${embedded_paths} "${PROJECT_SOURCE_DIR}/cmake/embed.cmake"
  VERBATIM)
target_sources(opforge_ops PRIVATE embedded_files.cpp)

# Only these files may use wider instructions, and only a CPU that has them calls into one.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(cpu_optimizers/sweep_avx2.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  # GCC 12 warns of its own AVX-512 headers (GCC bug 105593).
  set_source_files_properties(cpu_optimizers/sweep_avx512.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx512f;-mfma;$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized;-Wno-uninitialized>")
endif()
