include(${CMAKE_CURRENT_LIST_DIR}/opcheck-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/opcheck-add-test.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/opcheck-gtest.cmake)
