# The library that stands in for the CUDA runtime. It needs no part of CUDA to build.
opcheck_folder_library(emulator PRIVATE nlohmann_json::nlohmann_json Threads::Threads)
target_sources(opcheck_emulator PRIVATE ops/tensor/tensor_core.cpp)
set_target_properties(opcheck_emulator PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)

file(CONFIGURE OUTPUT generated/nothing.cpp CONTENT "")
add_library(opcheck_cudart SHARED ${PROJECT_BINARY_DIR}/generated/nothing.cpp)
add_library(opcheck::cudart ALIAS opcheck_cudart)
set_target_properties(opcheck_cudart PROPERTIES OUTPUT_NAME opcheck-cudart EXPORT_NAME cudart)
target_link_libraries(opcheck_cudart PRIVATE -Wl,--whole-archive opcheck_emulator -Wl,--no-whole-archive)
target_link_options(opcheck_cudart PRIVATE LINKER:-Bsymbolic)
target_compile_options(opcheck_cudart INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:--no-compress -lineinfo>)
add_dependencies(opcheck opcheck_cudart)
install(TARGETS opcheck_cudart EXPORT opcheck DESTINATION lib/opcheck)
