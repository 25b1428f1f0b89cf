cmake_minimum_required(VERSION 3.22)
project(layers CXX)

if(NOT TARGET opcheck::gtest)  # as after FetchContent_MakeAvailable(opcheck)
  find_package(opcheck REQUIRED)
endif()

enable_testing()
include(GoogleTest)
add_executable(layers_test layers_test.cpp)
target_link_libraries(layers_test PRIVATE opcheck::gtest)
gtest_discover_tests(layers_test)
