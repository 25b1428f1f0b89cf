# The library behind opcheck/check.h. It goes into the user's process, so it holds only the worker's
# end of the protocol, needs no library of ours, and exports one C function.
file(GLOB caller_sources CONFIGURE_DEPENDS cpp/*.cpp)
add_library(opcheck_caller SHARED ${caller_sources}
  checker/worker/answer.cpp checker/worker/guards.cpp checker/worker/mapping.cpp
  checker/support/process.cpp checker/worker/protocol.cpp
  ops/implementations/cuda/emulated_gpu.cpp ops/implementations/cuda/emulation.cpp
  ops/implementations/cuda/mirror.cpp ops/implementations/plugin/kernel_call.cpp
  ops/support/text.cpp ops/tensor/dtype.cpp ops/tensor/shape.cpp)
set_target_properties(opcheck_caller PROPERTIES EXPORT_NAME caller CXX_VISIBILITY_PRESET hidden
                      UNITY_BUILD ${OPCHECK_UNITY} UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(opcheck_caller PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
# It spends no time of its own, and must load on any processor to be told that the program cannot.
target_compile_options(opcheck_caller PRIVATE -O1 $<$<BOOL:${OPCHECK_HAS_AVX2}>:-march=x86-64>)
target_link_libraries(opcheck_caller PRIVATE nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(opcheck_caller PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cpp/exports.map)
add_dependencies(opcheck opcheck_caller)

add_library(opcheck_check INTERFACE)
add_library(opcheck::check ALIAS opcheck_check)
set_target_properties(opcheck_check PROPERTIES EXPORT_NAME check)
target_link_libraries(opcheck_check INTERFACE opcheck_caller opcheck_plugin)
target_compile_features(opcheck_check INTERFACE cxx_std_17)
add_dependencies(opcheck_check opcheck)
if(OPCHECK_SANITIZE)
  target_link_options(opcheck_check INTERFACE -fsanitize=address,undefined)
endif()
install(TARGETS opcheck_caller opcheck_check EXPORT opcheck DESTINATION lib/opcheck)
