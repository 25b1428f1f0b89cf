# How the parts of the project are built and shipped.

# A library of every source file in a folder, but for those that are built on their own.
function(opcheck_folder_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/(ops/implementations/onednn/[^/]*|ops/implementations/cuda/module/[^/]*|checker/cli/main\\.cpp)$")
  add_library(opcheck_${name} STATIC ${sources})
  # Each subfolder is compiled as one unit, since its files instantiate the same templates.
  set_target_properties(opcheck_${name} PROPERTIES UNITY_BUILD ${OPCHECK_UNITY} UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS sources)
    file(RELATIVE_PATH place ${PROJECT_SOURCE_DIR}/${name} ${source})
    set(group ${name})
    if(place MATCHES "^([^/]+)/")
      set(group ${CMAKE_MATCH_1})
    endif()
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  target_include_directories(opcheck_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(opcheck_${name} ${ARGN})
endfunction()

# Lets a target include the text of each matching FILE as "embedded/FILE.h".
function(opcheck_embed target pattern)
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/${pattern})
  foreach(file IN LISTS files)
    set(header ${PROJECT_BINARY_DIR}/generated/embedded/${file}.h)
    add_custom_command(
      OUTPUT ${header}
      COMMAND ${CMAKE_COMMAND} -DINPUT=${PROJECT_SOURCE_DIR}/${file} -DOUTPUT=${header} -P
              ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
      DEPENDS ${file} cmake/embed.cmake
      VERBATIM)
    target_sources(${target} PRIVATE ${header})
  endforeach()
  target_include_directories(${target} SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
endfunction()

# Puts the matching files of a folder beside the program, in the build tree and when installed.
function(opcheck_ship from to pattern)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/${from}
       ${PROJECT_SOURCE_DIR}/${from}/${pattern})
  foreach(file IN LISTS files)
    configure_file(${PROJECT_SOURCE_DIR}/${from}/${file} ${PROJECT_BINARY_DIR}/${to}/${file} COPYONLY)
    get_filename_component(folder ${to}/${file} DIRECTORY)
    install(FILES ${PROJECT_SOURCE_DIR}/${from}/${file} DESTINATION ${folder})
  endforeach()
endfunction()
