# The parts that are loaded at run time. Each is built if what it needs is found.

function(opcheck_module name)
  add_library(opcheck_${name} MODULE ${ARGN})
  set_target_properties(opcheck_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
                        CXX_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
  target_include_directories(opcheck_${name} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  add_dependencies(opcheck opcheck_${name})
  install(TARGETS opcheck_${name} DESTINATION lib/opcheck)
endfunction()

find_path(OPCHECK_ONEDNN_HEADERS oneapi/dnnl/dnnl.hpp)
find_library(OPCHECK_ONEDNN_LIBRARY dnnl)
if(OPCHECK_ONEDNN AND OPCHECK_ONEDNN_HEADERS AND OPCHECK_ONEDNN_LIBRARY)
  opcheck_module(onednn ops/implementations/onednn/plugin.cpp ops/implementations/onednn/product.cpp)
  target_include_directories(opcheck_onednn SYSTEM PRIVATE ${OPCHECK_ONEDNN_HEADERS})
  target_link_libraries(opcheck_onednn PRIVATE ${OPCHECK_ONEDNN_LIBRARY})
endif()

if(OPCHECK_CUDA)
  find_package(CUDAToolkit 12.8 QUIET)
endif()
if(OPCHECK_CUDA AND CUDAToolkit_FOUND AND TARGET CUDA::cublasLt AND CUDA_nvrtc_LIBRARY)
  opcheck_module(cuda ops/implementations/cuda/module/module.cpp ops/implementations/cuda/module/lt.cpp)
  # CUDA::nvrtc would drag in the driver's stub, and the module could not load without a driver.
  target_link_libraries(opcheck_cuda PRIVATE CUDA::cudart_static CUDA::cublasLt ${CUDA_nvrtc_LIBRARY})
endif()
