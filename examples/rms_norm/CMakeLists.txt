# Puts the kernel under CTest: with an installed opcheck, or with -DOPCHECK_URL=<its git URL>.
cmake_minimum_required(VERSION 3.22)
project(rms_norm CXX)
set(CMAKE_CXX_STANDARD 17)

set(OPCHECK_TAG main CACHE STRING "The branch or commit to fetch")
if(OPCHECK_URL)
  include(FetchContent)
  FetchContent_Declare(opcheck GIT_REPOSITORY ${OPCHECK_URL} GIT_TAG ${OPCHECK_TAG})
  FetchContent_MakeAvailable(opcheck)
else()
  find_package(opcheck REQUIRED)
endif()

enable_testing()
add_library(rms_norm SHARED rms_norm.cpp)
opcheck_add_test(SPEC rms_norm.json IMPL rms_norm ARGS --strict)
