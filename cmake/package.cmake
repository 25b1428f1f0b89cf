# What other CMake projects get, from find_package(opcheck) or from FetchContent.
add_library(opcheck_plugin INTERFACE)
add_library(opcheck::plugin ALIAS opcheck_plugin)
set_target_properties(opcheck_plugin PROPERTIES EXPORT_NAME plugin)
target_include_directories(opcheck_plugin INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/ops/include>
                                                    $<INSTALL_INTERFACE:include>)
include(cmake/opcheck-add-test.cmake)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/opcheck-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS opcheck_plugin EXPORT opcheck)
install(EXPORT opcheck NAMESPACE opcheck:: FILE opcheck-targets.cmake DESTINATION lib/cmake/opcheck)
install(FILES cmake/opcheck-config.cmake cmake/opcheck-add-test.cmake
              ${PROJECT_BINARY_DIR}/opcheck-config-version.cmake DESTINATION lib/cmake/opcheck)
