# The libraries that the program is built on. It must run where none is installed, and a plug-in may
# bring its own BLAS, OpenMP or TBB into a worker. So they are headers or archives, whose symbols
# stay private; only SLEEF, which Debian builds as a shared library alone, may travel beside it.

find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.11 REQUIRED)
set(Boost_USE_STATIC_LIBS ON)
find_package(Boost 1.74 REQUIRED COMPONENTS program_options)
find_package(Threads REQUIRED)
find_package(Iconv REQUIRED)

# Defines the target opcheck::NAME, from an archive if there is one. Further arguments name
# subfolders to look in first.
function(opcheck_find_library name header)
  string(TOUPPER OPCHECK_${name} prefix)
  find_path(${prefix}_HEADERS ${header} PATH_SUFFIXES ${ARGN} REQUIRED)
  find_library(${prefix}_LIBRARY NAMES lib${name}.a ${name} PATH_SUFFIXES ${ARGN} REQUIRED)
  add_library(opcheck::${name} UNKNOWN IMPORTED)
  set_target_properties(opcheck::${name} PROPERTIES IMPORTED_LOCATION ${${prefix}_LIBRARY}
                        INTERFACE_INCLUDE_DIRECTORIES ${${prefix}_HEADERS})
  file(REAL_PATH ${${prefix}_LIBRARY} file)
  if(file MATCHES "lib${name}\\.so\\.[0-9]+")
    set(copy ${PROJECT_BINARY_DIR}/lib/opcheck/${CMAKE_MATCH_0})
    configure_file(${file} ${copy} COPYONLY)
    install(FILES ${copy} DESTINATION lib/opcheck)
  else()
    cmake_path(GET ${prefix}_LIBRARY FILENAME archive)
    target_link_options(opcheck::${name} INTERFACE LINKER:--exclude-libs,${archive})
  endif()
endfunction()

opcheck_find_library(blis blis.h blis-serial blis)
opcheck_find_library(sleef sleef.h)
opcheck_find_library(md sha2.h)
opcheck_find_library(minizip minizip/unzip.h)
opcheck_find_library(z zlib.h)

# Their licences ask that a notice travels with a copy. Debian's packages have them here.
foreach(package libblis-serial-dev libsleef-dev libmd-dev libminizip-dev zlib1g-dev libeigen3-dev
                nlohmann-json3-dev libboost-dev)
  file(REAL_PATH /usr/share/doc/${package}/copyright notice)
  install(FILES ${notice} DESTINATION share/opcheck/licences RENAME ${package} OPTIONAL)
endforeach()

# Where a program in bin/, or in the GPU bundle's tests/, finds the libraries that travel with it.
set(OPCHECK_RPATH $ORIGIN/../lib/opcheck)
