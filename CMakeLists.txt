cmake_minimum_required(VERSION 4.4)
file(STRINGS include/kindred/core.h version REGEX "define KD_VERSION")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(kindred VERSION ${version} LANGUAGES C CXX DESCRIPTION "Human-like visual representations by meta-learning")

option(KINDRED_MPI "Build the command with MPI, if that is installed" ON)
option(KINDRED_TESTS "Build the C tests" OFF)
option(KINDRED_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(KINDRED_FUZZ "Build the fuzzer in place of the C tests; needs Clang 22" OFF)
option(KINDRED_WERROR "Treat warnings as errors" OFF)

include(cmake/toolchain.cmake)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# C++ is used only for the fast_float library. The C compiler links, with its own runtime libraries.
set(CMAKE_CXX_LINKER_PREFERENCE_PROPAGATES OFF)
set(CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES "")
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON) # for OpenBLAS's OpenMP build

set(warnings -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wformat=2 -Wno-format-nonliteral
             $<$<BOOL:${KINDRED_WERROR}>:-Werror> $<$<C_COMPILER_ID:GNU>:-Wno-format-truncation>)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${warnings};-fno-math-errno>")
if(KINDRED_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g1 -UNDEBUG)
  add_link_options(-fsanitize=address,undefined)
endif()

if(KINDRED_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link -Wno-pass-failed)
endif()

include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)

# What the library's own sources, and the tests of its parts, are compiled with.
add_library(kindred_internal INTERFACE)
target_include_directories(kindred_internal INTERFACE include src)
target_link_libraries(kindred_internal INTERFACE kindred_dependencies)

# The command and the tests link the static library, and everyone else the shared one. Both have the same objects.
file(GLOB library_sources CONFIGURE_DEPENDS src/*/*.c src/formats/*.cpp src/compute/reference/*.c src/encoders/*/*.c)
add_library(kindred_objects OBJECT ${library_sources})
target_link_libraries(kindred_objects PRIVATE kindred_internal)
if(KINDRED_SANITIZE) # instrumented code compiles in half the time, and the kernels have their own flags
  target_compile_options(kindred_objects PRIVATE -O1)
endif()
target_compile_features(kindred_objects PRIVATE cxx_std_23)
add_library(kindred_library STATIC $<TARGET_OBJECTS:kindred_objects>)
add_library(kindred_shared SHARED $<TARGET_OBJECTS:kindred_objects>)
foreach(library kindred_library kindred_shared)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME kindred LINKER_LANGUAGE C)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE kindred_internal)
endforeach()

if(TARGET kindred_cuda)
  target_sources(kindred_library PRIVATE $<TARGET_OBJECTS:kindred_cuda>)
  target_sources(kindred_shared PRIVATE $<TARGET_OBJECTS:kindred_cuda>)
  target_compile_definitions(kindred_internal INTERFACE KD_WITH_CUDA)
  target_link_libraries(kindred_internal INTERFACE ${cuda_libraries})
endif()

set_source_files_properties(src/learn/bundled.c PROPERTIES COMPILE_OPTIONS --embed-dir=${PROJECT_SOURCE_DIR}/models)

# The SIMD kernels are built once for each instruction set, and chosen at run time.
file(GLOB kernel_sources CONFIGURE_DEPENDS src/compute/simd/*.c)
function(add_kernels isa)
  add_library(kernels_${isa} OBJECT ${kernel_sources})
  target_compile_definitions(kernels_${isa} PRIVATE KD_ISA=${isa})
  target_compile_options(kernels_${isa} PRIVATE -ffp-contract=fast ${ARGN})
  if(KINDRED_FUZZ) # they parse nothing, and are slow to compile with instrumentation
    target_compile_options(kernels_${isa} PRIVATE -fno-sanitize=all)
  endif()
  target_link_libraries(kernels_${isa} PRIVATE kindred_internal)
  target_sources(kindred_library PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
  target_sources(kindred_shared PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
endfunction()
add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 -mavx2 -mfma)
  add_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mbmi2)
endif()

file(GLOB command_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(kindred ${command_sources})
target_link_libraries(kindred PRIVATE kindred_library kindred_internal)
if(KINDRED_MPI)
  find_package(MPI COMPONENTS C)
endif()
if(KINDRED_MPI AND MPI_FOUND)
  target_link_libraries(kindred PRIVATE MPI::MPI_C)
  target_compile_definitions(kindred PRIVATE KD_WITH_MPI)
endif()

include(cmake/python.cmake)

if(SKBUILD)
  install(TARGETS kindred DESTINATION ${SKBUILD_SCRIPTS_DIR})
elseif(NOT KINDRED_SANITIZE)
  include(cmake/install.cmake)
endif()

if(KINDRED_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(TARGET kindred_cuda)
  add_executable(gpu EXCLUDE_FROM_ALL bench/gpu/gpu.c)
  target_link_libraries(gpu PRIVATE kindred_library kindred_internal)
endif()
foreach(name peak share)
  add_executable(${name} EXCLUDE_FROM_ALL bench/${name}.c)
  target_link_libraries(${name} PRIVATE kindred_library kindred_internal)
endforeach()
