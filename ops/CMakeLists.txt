opforge_layer(ops opforge_builder deps::uring)

# A folder with an op.cpp is in the catalog. See folder.hpp.
file(GLOB folders CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */op.cpp)
list(TRANSFORM folders REPLACE "/op.cpp$" "_folder")
list(JOIN folders "();\nOpFolder " declarations)
list(JOIN folders ", " names)
file(CONFIGURE OUTPUT op_folders.hpp CONTENT "#pragma once
#include <array>
namespace opforge::internal {
OpFolder ${declarations}();
inline constexpr std::array op_folders = {${names}};
}
")
target_include_directories(opforge_ops PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")

# What NVRTC reads: each op's manifest, its kernels, and the arguments that they share with the host.
# And for old records, where its kernels have moved to.
opforge_embed(opforge_ops embedded_files ops/catalog.hpp "${PROJECT_SOURCE_DIR}"
  op.toml moved.toml *.cuh *arguments.hpp)

# Only these files may use wider instructions, and only a CPU that has them calls into one.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(cpu_optimizers/sweep_avx2.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  # GCC 12 warns of its own AVX-512 headers (GCC bug 105593).
  set_source_files_properties(cpu_optimizers/sweep_avx512.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx512f;-mfma;$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized;-Wno-uninitialized>")
endif()
