# These tests are ordinary CUDA programs. One set of objects is linked with the emulator, and with the
# real runtime for the GPU bundle, which compares their bits.
function(opcheck_cuda_object name)
  add_custom_command(
    OUTPUT ${name}.o
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 --extended-lambda
            --expt-relaxed-constexpr -Xcompiler=-fPIC,-fvisibility=hidden --no-compress -lineinfo ${ARGN}
            -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include -MD -MF ${name}.d -MT ${CMAKE_CURRENT_BINARY_DIR}/${name}.o
            -c ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu -o ${name}.o
    DEPENDS ${name}.cu
    DEPFILE ${name}.d
    VERBATIM)
endfunction()

set(objects)
foreach(name arithmetic_test cooperation_test libraries_test)
  opcheck_cuda_object(${name} -gencode=arch=compute_80,code=compute_80)
  list(APPEND objects ${name}.o)
endforeach()
add_custom_target(opcheck_cuda_objects DEPENDS ${objects})

add_executable(opcheck_on_emulator ${objects} runtime_test.cpp)
target_link_libraries(opcheck_on_emulator PRIVATE opcheck::cudart)
add_executable(opcheck_on_card ${objects} runtime_test.cpp)
target_link_libraries(opcheck_on_card PRIVATE CUDA::cudart_static)
foreach(name on_emulator on_card)
  add_dependencies(opcheck_${name} opcheck_cuda_objects)
  target_link_libraries(opcheck_${name} PRIVATE GTest::gtest_main CUDA::toolkit)
  target_compile_options(opcheck_${name} PRIVATE -O0)
  set_target_properties(opcheck_${name} PROPERTIES OUTPUT_NAME ${name} BUILD_WITH_INSTALL_RPATH ON
                        INSTALL_RPATH "$ORIGIN/../lib/opcheck;$ORIGIN/../../lib/opcheck"
                        RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/tests/gpu>)
endforeach()
gtest_discover_tests(opcheck_on_emulator DISCOVERY_MODE PRE_TEST)

# A plug-in with one kernel for each thing that hardware hides, and for each right twin of those.
opcheck_cuda_object(hazards "-gencode=arch=compute_80,code=[sm_80,compute_80]")
add_library(opcheck_hazards MODULE hazards.o)
set_target_properties(opcheck_hazards PROPERTIES PREFIX "" OUTPUT_NAME hazards LINKER_LANGUAGE CXX
                      LIBRARY_OUTPUT_DIRECTORY $<1:${CMAKE_CURRENT_BINARY_DIR}>)

foreach(name check speed)
  opcheck_cuda_object(${name} -O2 -gencode=arch=compute_80,code=compute_80)
  add_executable(opcheck_emulated_${name} ${name}.o)
  target_link_libraries(opcheck_emulated_${name} PRIVATE opcheck::check opcheck::cudart)
  set_target_properties(opcheck_emulated_${name} PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE CXX
                        RUNTIME_OUTPUT_DIRECTORY $<1:${CMAKE_CURRENT_BINARY_DIR}>)
endforeach()
