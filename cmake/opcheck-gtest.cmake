# opcheck::gtest is opcheck::check with GoogleTest and its main(). A test may still have its own.
#
# A project may find or fetch its GoogleTest after opcheck, so that is looked for last of all.
function(opcheck_link_googletest)
  if(NOT TARGET GTest::gmock_main AND CMAKE_CXX_COMPILER_LOADED)
    find_package(GTest QUIET)
  endif()
  target_link_libraries(opcheck::gtest INTERFACE GTest::gmock_main)
endfunction()

if(NOT TARGET opcheck::gtest)
  add_library(opcheck::gtest INTERFACE IMPORTED GLOBAL)
  target_link_libraries(opcheck::gtest INTERFACE opcheck::check)
  if(TARGET GTest::gmock_main OR CMAKE_VERSION VERSION_LESS 3.19)
    opcheck_link_googletest()
  else()
    cmake_language(DEFER DIRECTORY ${CMAKE_SOURCE_DIR} CALL opcheck_link_googletest)
  endif()
endif()
