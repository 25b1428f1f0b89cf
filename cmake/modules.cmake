# The implementations that only workers load. Each is built if its library is found.

function(opcheck_module name)
  add_library(opcheck_${name} MODULE ${ARGN})
  set_target_properties(opcheck_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
                        CXX_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON)
  target_include_directories(opcheck_${name} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/ops/include)
  add_dependencies(opcheck opcheck_${name})
  install(TARGETS opcheck_${name} DESTINATION lib/opcheck)
endfunction()
