# Tells someone who lacks a requirement all that is missing at once, and how to install it.

# Each has a name, its Debian package and its conda-forge package.
set(OPCHECK_NEEDS_compiler "a C++20 compiler" g++ cxx-compiler)
set(OPCHECK_NEEDS_eigen "Eigen 3.4 or 5" libeigen3-dev eigen)
set(OPCHECK_NEEDS_json "nlohmann/json 3.10" nlohmann-json3-dev nlohmann_json)
set(OPCHECK_NEEDS_boost "Boost.Program_options 1.74" libboost-program-options-dev libboost-devel)
set(OPCHECK_NEEDS_blis BLIS libblis-serial-dev blis)
set(OPCHECK_NEEDS_sleef SLEEF libsleef-dev sleef)
set(OPCHECK_NEEDS_md libmd libmd-dev libmd)
set(OPCHECK_NEEDS_minizip minizip libminizip-dev minizip)
set(OPCHECK_NEEDS_z zlib zlib1g-dev zlib)

function(opcheck_stop_for opening)
  foreach(need IN LISTS ARGN)
    list(POP_FRONT OPCHECK_NEEDS_${need} name debian conda)
    list(APPEND names ${name})
    string(APPEND debian_packages " ${debian}")
    string(APPEND conda_packages " ${conda}")
  endforeach()
  list(JOIN names ", " names)
  message(FATAL_ERROR "${opening}: ${names}.\nOn Debian or Ubuntu, run:\n"
                      "  sudo apt-get install${debian_packages}\n"
                      "Or without root, in an active conda environment:\n"
                      "  conda install -c conda-forge${conda_packages}\n")
endfunction()

# CMake cannot look for libraries without a compiler, so then all of them are named.
function(opcheck_require_compiler)
  find_program(compiler NAMES c++ g++ clang++ NO_CACHE)
  if(NOT compiler AND NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
    opcheck_stop_for("No C++ compiler was found. Building opcheck needs"
                     compiler eigen json boost blis sleef md minizip z)
  endif()
endfunction()
