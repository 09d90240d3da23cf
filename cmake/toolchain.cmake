# The compiler and the language standard that Kindred requires. Clang is for the fuzzer.
set(minimum_version_GNU 16)
set(minimum_version_Clang 22)
if(NOT DEFINED minimum_version_${CMAKE_C_COMPILER_ID}
   OR CMAKE_C_COMPILER_VERSION VERSION_LESS minimum_version_${CMAKE_C_COMPILER_ID})
  message(FATAL_ERROR "Kindred requires GCC 16 or later, but ${CMAKE_C_COMPILER} is ${CMAKE_C_COMPILER_ID} "
                      "${CMAKE_C_COMPILER_VERSION}. Set CC to GCC 16 and delete ${CMAKE_BINARY_DIR}. See docs/install.md.")
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_compile_definitions(_GNU_SOURCE)
