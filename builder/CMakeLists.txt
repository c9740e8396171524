opforge_layer(builder opforge_cache deps::cuda)
target_link_libraries(opforge_builder PRIVATE deps::nvrtc deps::toml)
set_source_files_properties(probe/installation.cpp PROPERTIES
  COMPILE_DEFINITIONS OPFORGE_BIN_TO_LIB="${bin_to_lib}")

add_executable(opforge_helper helper/main.cpp)
target_link_libraries(opforge_helper PRIVATE opforge_builder)
set_target_properties(opforge_helper PROPERTIES
  OUTPUT_NAME opforge-helper
  RUNTIME_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/opforge")

opforge_embed(opforge_builder prelude_files builder/sources/prelude.hpp
  "${CMAKE_CURRENT_SOURCE_DIR}/sources" sources/prelude/*.cuh)

opforge_embed(opforge_builder trial_files builder/tune/stand.hpp "${PROJECT_SOURCE_DIR}"
  tune/kernels/*)

opforge_embed(opforge_builder module_files builder/extension/host_job.hpp
  "${CMAKE_CURRENT_SOURCE_DIR}/extension/module" extension/module/*)
if(OPFORGE_DEVELOPER)
  # These are compiled on users' machines. Here it is only for the warnings.
  add_library(opforge_module_files OBJECT extension/module/calls.cpp extension/module/openmp.cpp)
  target_link_libraries(opforge_module_files PRIVATE opforge_flags deps::cuda)
endif()
if(OPFORGE_INSPECTOR)
  add_subdirectory(inspect)
endif()
