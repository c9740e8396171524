include(CMakePackageConfigHelpers)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/opforge")

install(TARGETS opforge EXPORT opforge)
install(TARGETS opforge_cli)
install(TARGETS opforge_helper RUNTIME DESTINATION "${CMAKE_INSTALL_LIBDIR}/opforge")
install(DIRECTORY include/opforge TYPE INCLUDE)

install(EXPORT opforge NAMESPACE opforge:: FILE opforgeConfig.cmake DESTINATION "${package_folder}")
write_basic_package_version_file(opforgeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/opforgeConfigVersion.cmake" DESTINATION "${package_folder}")

if(OPFORGE_PREBUILD)
  # It is built apart from <build>/lib, where the programs of the build tree would take it for theirs.
  set(bundle "${PROJECT_BINARY_DIR}/prebuilt")
  string(REPLACE ";" " " arch_list "${OPFORGE_ARCH_LIST}")
  add_custom_target(opforge_prebuild ALL
    COMMAND "${CMAKE_COMMAND}" -E rm -rf "${bundle}"
    COMMAND "${CMAKE_COMMAND}" -E env --unset=OPFORGE_JIT
      "OPFORGE_CACHE_DIR=${PROJECT_BINARY_DIR}/prebuild-cache"
      "$<TARGET_FILE:opforge_cli>" build --all --arch " ${arch_list}" --output "${bundle}"
    DEPENDS opforge_cli opforge_helper
    USES_TERMINAL VERBATIM)
  install(DIRECTORY "${bundle}" DESTINATION "${CMAKE_INSTALL_LIBDIR}/opforge"
    FILE_PERMISSIONS OWNER_READ GROUP_READ WORLD_READ)
endif()
