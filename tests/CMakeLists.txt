if(KINDRED_FUZZ)
  add_executable(fuzz harness/fuzz.c)
  target_link_libraries(fuzz PRIVATE kindred_library kindred_internal -fsanitize=fuzzer)
  return()
endif()
add_library(fuzz OBJECT EXCLUDE_FROM_ALL harness/fuzz.c) # for clang-tidy
target_link_libraries(fuzz PRIVATE kindred_internal)

pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
file(GLOB test_sources CONFIGURE_DEPENDS c/test_*.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source} c/support.c)
  target_link_libraries(${name} PRIVATE kindred_library kindred_internal PkgConfig::cmocka)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77 ENVIRONMENT OMP_WAIT_POLICY=passive)
endforeach()

add_executable(parse_numbers harness/parse_numbers.c)
target_link_libraries(parse_numbers PRIVATE kindred_library kindred_internal)

if(NOT KINDRED_SANITIZE)
  return()
endif()

# The library's calls of each function that faults.c names go to its wrapper there.
add_executable(faults harness/faults.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS harness/faults.c)
file(READ harness/faults.c source)
string(REGEX MATCHALL "\n(INJECT_FAULT|WRAP)\\([A-Za-z0-9_]+" wrapped "${source}")
list(TRANSFORM wrapped REPLACE ".*\\(" "LINKER:--wrap=")
target_link_options(faults PRIVATE ${wrapped})
set_target_properties(faults PROPERTIES C_VISIBILITY_PRESET default)
target_link_libraries(faults PRIVATE kindred_library kindred_internal)
