find_package(GTest REQUIRED)
include(GoogleTest)
find_path(OPCHECK_DLPACK_HEADERS dlpack/dlpack.h REQUIRED)

# Puts a folder's specs in the build tree, with a link to all.so for each variant that they name.
function(opcheck_link_variants folder)
  file(GLOB specs CONFIGURE_DEPENDS ${folder}/*.json)
  foreach(spec IN LISTS specs)
    configure_file(${spec} ${folder}/ COPYONLY)
    file(READ ${spec} text)
    string(REGEX MATCHALL "[a-z0-9_]+\\.so" links "${text}")
    foreach(link IN LISTS links)
      file(CREATE_LINK all.so ${CMAKE_CURRENT_BINARY_DIR}/${folder}/${link} SYMBOLIC)
    endforeach()
  endforeach()
endfunction()

function(opcheck_test_module target folder name)
  add_library(${target} MODULE ${ARGN})
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${name} CXX_VISIBILITY_PRESET hidden
                        LIBRARY_OUTPUT_DIRECTORY $<1:${CMAKE_CURRENT_BINARY_DIR}/${folder}>)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE opcheck::plugin ${CMAKE_DL_LIBS})
endfunction()

file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/kernels ${CMAKE_CURRENT_BINARY_DIR}/gpu)
opcheck_test_module(opcheck_test_kernels kernels all kernels/matrix.cpp kernels/rows.cpp)
# Their faults are on purpose, and are for opcheck to find.
target_compile_options(opcheck_test_kernels PRIVATE -fno-sanitize=all)
opcheck_link_variants(kernels)

add_executable(opcheck_probes gpu/probes.cpp gpu/trial.cpp)
target_link_libraries(opcheck_probes PRIVATE opcheck_ops)
add_executable(opcheck_check_on_gpu gpu/check.cpp)
target_link_libraries(opcheck_check_on_gpu PRIVATE opcheck::check ${CMAKE_DL_LIBS})
foreach(name probes check_on_gpu)
  set_target_properties(opcheck_${name} PROPERTIES OUTPUT_NAME ${name} BUILD_WITH_INSTALL_RPATH ON
                        INSTALL_RPATH "${OPCHECK_RPATH};$ORIGIN/../lib/opcheck;$ORIGIN/../../lib/opcheck"
                        RUNTIME_OUTPUT_DIRECTORY $<1:${CMAKE_CURRENT_BINARY_DIR}/gpu>)
endforeach()
opcheck_link_variants(gpu)
if(TARGET opcheck_cuda)
  opcheck_test_module(opcheck_simulation gpu simulation gpu/simulation.cpp)
  target_link_libraries(opcheck_simulation PRIVATE opcheck_ops)
  opcheck_test_module(opcheck_mock gpu mock gpu/mock_runtime.cpp ../ops/implementations/cuda/module/module.cpp
                      ../ops/implementations/cuda/module/lt.cpp)
  target_link_libraries(opcheck_mock PRIVATE CUDA::cublasLt ${CUDA_nvrtc_LIBRARY} Threads::Threads)
  target_link_options(opcheck_mock PRIVATE LINKER:-Bsymbolic)
  target_compile_options(opcheck_mock PRIVATE -O0)
endif()
if(TARGET opcheck_cuda AND CUDAToolkit_NVCC_EXECUTABLE)
  add_custom_command(
    OUTPUT gpu/all.so
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 -O2 -shared -Xcompiler=-fPIC,-fvisibility=hidden
            "-gencode=arch=compute_80,code=[sm_80,compute_80]" -gencode=arch=compute_90,code=sm_90
            -I${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR}/gpu/kernels.cu -o gpu/all.so
    DEPENDS gpu/kernels.cu ${PROJECT_SOURCE_DIR}/include/opcheck/view.h
    VERBATIM)
  add_custom_target(opcheck_gpu_kernels ALL DEPENDS gpu/all.so)
endif()

if(TARGET opcheck_cuda AND CUDAToolkit_NVCC_EXECUTABLE)
  add_subdirectory(emulator)
endif()

add_executable(opcheck_examples examples.cpp)
set_target_properties(opcheck_examples PROPERTIES OUTPUT_NAME examples
                      RUNTIME_OUTPUT_DIRECTORY $<1:${CMAKE_CURRENT_BINARY_DIR}>)
target_link_libraries(opcheck_examples PRIVATE opcheck_ops)
add_custom_command(TARGET opcheck_examples POST_BUILD COMMAND opcheck_examples ops > kernels/library.json
                   COMMAND opcheck_examples cpu > kernels/primitives.json
                   COMMAND opcheck_examples cuda > gpu/primitives.json)

file(GLOB unit_tests CONFIGURE_DEPENDS ops/*.cpp specs/*.cpp reports/*.cpp checker/*.cpp)
add_executable(opcheck_tests ${unit_tests})
target_link_libraries(opcheck_tests PRIVATE opcheck_checker GTest::gmock_main)
target_compile_definitions(opcheck_tests PRIVATE OPCHECK_TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}"
                           OPCHECK_EMULATOR="$<TARGET_FILE:opcheck_cudart>")
add_dependencies(opcheck_tests opcheck_cudart)
target_include_directories(opcheck_tests SYSTEM PRIVATE ${OPCHECK_DLPACK_HEADERS})
# The tests' own code takes no time worth optimising.
target_compile_options(opcheck_tests PRIVATE -O0)
set_target_properties(opcheck_tests PROPERTIES UNITY_BUILD ${OPCHECK_UNITY})
gtest_discover_tests(opcheck_tests DISCOVERY_MODE PRE_TEST)

# opcheck::Check is tested as its users build it: as C++17, and apart from the program's own types.
file(GLOB check_tests CONFIGURE_DEPENDS cpp/*.cpp)
add_executable(opcheck_check_tests ${check_tests})
target_link_libraries(opcheck_check_tests PRIVATE opcheck::gtest)
target_compile_options(opcheck_check_tests PRIVATE -O0)
set_target_properties(opcheck_check_tests PROPERTIES CXX_STANDARD 17 UNITY_BUILD ${OPCHECK_UNITY})
if(TARGET opcheck_mock)
  target_compile_definitions(opcheck_check_tests PRIVATE OPCHECK_MOCK="$<TARGET_FILE:opcheck_mock>")
  add_dependencies(opcheck_check_tests opcheck_mock)
endif()
gtest_discover_tests(opcheck_check_tests DISCOVERY_MODE PRE_TEST)
