# Finds the compiler, CUDA's headers and Clang. It is used unless another toolchain file is given.

if(NOT DEFINED CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  find_program(CMAKE_CXX_COMPILER NAMES g++ clang++ c++)
endif()

# Only the declarations in cuda.h and nvrtc.h are needed, from any CUDA 12 or 13: both libraries are
# opened at run time. They may come from NVIDIA's pip wheels, conda or a toolkit.
# During `pip install`, CMAKE_PREFIX_PATH has the build's own site-packages.
set(OPFORGE_SITES ${CMAKE_PREFIX_PATH})
foreach(prefix "${CMAKE_CURRENT_LIST_DIR}/.venv" "$ENV{VIRTUAL_ENV}" "$ENV{CONDA_PREFIX}")
  if(prefix)
    file(GLOB sites "${prefix}/lib/python3*/site-packages")
    list(APPEND OPFORGE_SITES ${sites})
  endif()
endforeach()
set(OPFORGE_CUDA_HINTS "")
foreach(site IN LISTS OPFORGE_SITES)
  file(GLOB wheels "${site}/nvidia/cu1[0-9]/include" "${site}/nvidia/cuda_*/include")
  list(APPEND OPFORGE_CUDA_HINTS ${wheels})
endforeach()
foreach(prefix "$ENV{CONDA_PREFIX}" "$ENV{CUDA_HOME}" "$ENV{CUDA_PATH}" /usr/local/cuda /opt/cuda)
  if(prefix)
    file(GLOB toolkits "${prefix}/include" "${prefix}/targets/*/include")
    list(APPEND OPFORGE_CUDA_HINTS ${toolkits})
  endif()
endforeach()

# Clang's libraries, for opforge-inspect alone: Debian's and Ubuntu's, Fedora's, then conda's.
set(OPFORGE_CLANG_HINTS /usr/lib/llvm-22 /usr/lib64/llvm22 "$ENV{CONDA_PREFIX}")
