cmake_minimum_required(VERSION 3.22...3.25)
project(opcheck VERSION 0.3.0 LANGUAGES NONE)
include(cmake/requirements.cmake)
opcheck_require_compiler()
enable_language(C)
enable_language(CXX)

option(OPCHECK_TESTS "Build the tests" OFF)
option(OPCHECK_UNITY "Compile each folder as one unit: quicker at first, slower after one edit" ON)
option(OPCHECK_FUZZ "Build the fuzzer, with Clang" OFF)
option(OPCHECK_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(OPCHECK_WERROR "Treat warnings as errors" OFF)
option(OPCHECK_ONEDNN "Build the onednn implementation if oneDNN is found" ON)
option(OPCHECK_CUDA "Build the cuda implementation if the CUDA Toolkit is found" ON)
option(OPCHECK_PORTABLE "Use no instruction set beyond the compiler's default" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/libraries.cmake)

# Without contraction, fills and roundings give the same bits everywhere. The other two flags change
# no value; they let loops with square roots and selections vectorise.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-trapping-math)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(OPCHECK_WERROR)
  add_compile_options(-Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # False alarms from inside std::string and std::variant.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # False alarms on a function that takes a temporary and returns a reference to something else.
  add_compile_options(-Wno-dangling-reference -Wno-dangling-pointer)
endif()

# A project that fetches opcheck wants it fast, whatever its own build type.
if(NOT PROJECT_IS_TOP_LEVEL)
  add_compile_options(-O3)
endif()
if(OPCHECK_SANITIZE OR OPCHECK_FUZZ)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -Og)
  add_link_options(-fsanitize=address,undefined)
endif()
if(OPCHECK_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

# One instruction set for the whole program: Eigen objects built for two crash when linked together.
if(NOT OPCHECK_PORTABLE AND NOT CMAKE_CROSSCOMPILING)
  include(CheckCXXSourceRuns)
  check_cxx_source_runs([[int main() {
    return !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"));
  }]] OPCHECK_HAS_AVX2)
  if(OPCHECK_HAS_AVX2)
    add_compile_options(-march=x86-64-v3)
  endif()
endif()

# The build tree is laid out as the installed one, so the program finds its parts in either.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/bin>)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/lib/opcheck>)
include(cmake/parts.cmake)

opcheck_folder_library(ops PUBLIC Threads::Threads
                       PRIVATE Eigen3::Eigen Boost::headers opcheck::blis opcheck::sleef ${CMAKE_DL_LIBS})
# The macros of blis.h must reach no other file.
set_source_files_properties(ops/tensor/gemm.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(opcheck_ops PUBLIC include)
# The tests link it into a module.
set_target_properties(opcheck_ops PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
opcheck_embed(opcheck_ops ops/implementations/cuda/text/*)
opcheck_embed(opcheck_ops ops/implementations/matrix/gelu.h)
opcheck_folder_library(specs PUBLIC opcheck_ops
                       PRIVATE nlohmann_json::nlohmann_json Iconv::Iconv opcheck::minizip opcheck::z)
opcheck_folder_library(reports PRIVATE nlohmann_json::nlohmann_json)
opcheck_embed(opcheck_reports reports/page/*)
opcheck_folder_library(checker PUBLIC opcheck_specs opcheck_reports nlohmann_json::nlohmann_json
                       PRIVATE Boost::program_options opcheck::md)
opcheck_embed(opcheck_checker checker/cli/starters/*)
target_compile_definitions(opcheck_checker PRIVATE OPCHECK_VERSION="${PROJECT_VERSION}")

add_executable(opcheck checker/cli/main.cpp)
add_executable(opcheck::opcheck ALIAS opcheck)
target_link_libraries(opcheck PRIVATE opcheck_checker)
# A path that is to be rewritten on installing is padded with empty entries, which mean the current folder.
set_target_properties(opcheck PROPERTIES INSTALL_RPATH ${OPCHECK_RPATH} BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS opcheck EXPORT opcheck DESTINATION bin)
opcheck_ship(include/opcheck include/opcheck *.h)
opcheck_ship(python/opcheck lib/opcheck/python/opcheck *.py)
foreach(pattern *.json *.npy half_list_add.c)
  opcheck_ship(specs share/opcheck ${pattern})
endforeach()
opcheck_ship(reports share/opcheck *.json)
include(cmake/emulator.cmake)
include(cmake/modules.cmake)
include(cmake/package.cmake)

if(OPCHECK_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(OPCHECK_FUZZ)
  add_executable(opcheck_fuzz tests/fuzz/fuzz.cpp tests/fuzz/mutate_json.cpp)
  target_link_libraries(opcheck_fuzz PRIVATE opcheck_checker -fsanitize=fuzzer)
  add_executable(opcheck_fuzz_ptx tests/fuzz/ptx.cpp)
  target_link_libraries(opcheck_fuzz_ptx PRIVATE opcheck_emulator -fsanitize=fuzzer)
endif()
