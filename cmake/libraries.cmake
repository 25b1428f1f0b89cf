# The libraries that the program is built on. It must run where none is installed, and a plug-in may
# bring its own BLAS, OpenMP or TBB into a worker. So archives are preferred, and their symbols
# stay private. One that comes only as a shared library, as Debian's SLEEF does, travels beside it.

set(missing)
# Eigen 5 refuses a request for 3.4, so the version is compared here.
find_package(Eigen3 QUIET NO_MODULE)
if(NOT Eigen3_FOUND OR Eigen3_VERSION VERSION_LESS 3.4)
  list(APPEND missing eigen)
endif()
find_package(nlohmann_json 3.10 QUIET)
if(NOT nlohmann_json_FOUND)
  list(APPEND missing json)
endif()
foreach(Boost_USE_STATIC_LIBS ON OFF)
  if(NOT TARGET Boost::program_options)
    find_package(Boost 1.74 QUIET CONFIG COMPONENTS program_options)
  endif()
endforeach()
if(NOT TARGET Boost::program_options)
  list(APPEND missing boost)
endif()
find_package(Threads REQUIRED)
find_package(Iconv REQUIRED)

# Defines the target opcheck::NAME, from an archive if there is one. Further arguments name
# subfolders to look in first.
function(opcheck_find_library name header)
  string(TOUPPER OPCHECK_${name} prefix)
  find_library(${prefix}_LIBRARY NAMES lib${name}.a ${name} NAMES_PER_DIR PATH_SUFFIXES ${ARGN})
  # A library from conda must not get the system's headers.
  cmake_path(GET ${prefix}_LIBRARY PARENT_PATH folder)
  find_path(${prefix}_HEADERS ${header} HINTS ${folder}/../include PATH_SUFFIXES ${ARGN})
  if(NOT ${prefix}_HEADERS OR NOT ${prefix}_LIBRARY)
    set(missing ${missing} ${name} PARENT_SCOPE)
    return()
  endif()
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
if(missing)
  opcheck_stop_for("Building opcheck needs these, which were not found" ${missing})
endif()
# conda-forge's BLIS has relocations from a new assembler, which older linkers relax into wrong code.
target_link_options(opcheck::blis INTERFACE LINKER:--no-relax)

# Their licences ask that a notice travels with a copy. packaging/wheel adds conda-forge's.
if(OPCHECK_BLIS_LIBRARY MATCHES "^/usr/lib/")
  foreach(need eigen json boost blis sleef md minizip z)
    list(GET OPCHECK_NEEDS_${need} 1 package)
    file(REAL_PATH /usr/share/doc/${package}/copyright notice)
    install(FILES ${notice} DESTINATION share/opcheck/licences RENAME ${package} OPTIONAL)
  endforeach()
endif()

# Where a program in bin/, or in the GPU bundle's tests/, finds the libraries that travel with it.
set(OPCHECK_RPATH $ORIGIN/../lib/opcheck)
