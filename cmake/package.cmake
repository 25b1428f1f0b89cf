# What other CMake projects get, from find_package(opcheck) or from FetchContent.
add_library(opcheck_plugin INTERFACE)
add_library(opcheck::plugin ALIAS opcheck_plugin)
set_target_properties(opcheck_plugin PROPERTIES EXPORT_NAME plugin)
target_include_directories(opcheck_plugin INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                    $<INSTALL_INTERFACE:include>)
include(cmake/caller.cmake)
include(cmake/opcheck-add-test.cmake)
include(cmake/opcheck-gtest.cmake)

# The build tree is a package too, so that what `opcheck init` writes builds without an install.
set(package ${PROJECT_BINARY_DIR}/lib/cmake/opcheck)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(${package}/opcheck-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${package}/opcheck-config-version.cmake DESTINATION lib/cmake/opcheck)
opcheck_ship(cmake lib/cmake/opcheck opcheck-*.cmake)
install(TARGETS opcheck_plugin EXPORT opcheck)
install(EXPORT opcheck NAMESPACE opcheck:: FILE opcheck-targets.cmake DESTINATION lib/cmake/opcheck)
export(EXPORT opcheck NAMESPACE opcheck:: FILE ${package}/opcheck-targets.cmake)
