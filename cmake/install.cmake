include(CMakePackageConfigHelpers)
include("${CMAKE_CURRENT_LIST_DIR}/switch.cmake")

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/opforge")

install(TARGETS opforge EXPORT opforge)
install(TARGETS opforge_cli)
install(TARGETS opforge_helper RUNTIME DESTINATION "${CMAKE_INSTALL_LIBDIR}/opforge")
if(TARGET opforge_inspect)
  install(TARGETS opforge_inspect RUNTIME DESTINATION "${CMAKE_INSTALL_LIBDIR}/opforge")
  install(DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/opforge/clang"
    DESTINATION "${CMAKE_INSTALL_LIBDIR}/opforge")
endif()
# The other headers in detail/ serve only the Python module.
install(DIRECTORY include/opforge TYPE INCLUDE PATTERN detail EXCLUDE)
install(FILES include/opforge/detail/arguments.hpp include/opforge/detail/printable.hpp
  DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/opforge/detail")
# A wheel has these in its metadata instead; see `license-files` in pyproject.toml.
if(NOT SKBUILD)
  install(DIRECTORY third-party-licences TYPE DOC)
endif()

install(EXPORT opforge NAMESPACE opforge:: FILE opforgeConfig.cmake DESTINATION "${package_folder}")
write_basic_package_version_file(opforgeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/opforgeConfigVersion.cmake" DESTINATION "${package_folder}")

# DeepSpeed's switches choose ops too. `opforge build --all` itself leaves out those set to 0.
set(to_prebuild "")
opforge_switch(DS_BUILD_OPS wants_all)
if(OPFORGE_PREBUILD OR wants_all)
  set(to_prebuild --all)
else()
  file(GLOB manifests RELATIVE "${PROJECT_SOURCE_DIR}/ops" ops/*/op.toml)
  list(TRANSFORM manifests REPLACE "/op.toml$" "" OUTPUT_VARIABLE ops)
  # The last is another name for an op, and has no folder.
  foreach(op IN LISTS ops ITEMS stochastic_transformer)
    string(TOUPPER "DS_BUILD_${op}" variable)
    opforge_switch(${variable} is_wanted)
    if(is_wanted)
      list(APPEND to_prebuild ${op})
    endif()
  endforeach()
endif()

if(to_prebuild)
  # It is built apart from <build>/lib, where the programs of the build tree would take it for theirs.
  set(bundle "${PROJECT_BINARY_DIR}/prebuilt")
  list(JOIN OPFORGE_ARCH_LIST " " arch_list)
  list(JOIN OPFORGE_SITES ":" sites)
  add_custom_target(opforge_prebuild ALL
    COMMAND "${CMAKE_COMMAND}" -E rm -rf "${bundle}"
    COMMAND "${CMAKE_COMMAND}" -E env --unset=OPFORGE_JIT "PYTHONPATH=${sites}"
      "OPFORGE_CACHE_DIR=${PROJECT_BINARY_DIR}/prebuild-cache"
      "$<TARGET_FILE:opforge_cli>" build ${to_prebuild} --arch " ${arch_list}" --output "${bundle}"
    DEPENDS opforge_cli opforge_helper
    USES_TERMINAL VERBATIM)
  install(DIRECTORY "${bundle}" DESTINATION "${CMAKE_INSTALL_LIBDIR}/opforge"
    FILE_PERMISSIONS OWNER_READ GROUP_READ WORLD_READ)
endif()
