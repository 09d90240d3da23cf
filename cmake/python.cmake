# The Python package's extension module. It uses the stable ABI, so one build serves Python 3.11 and later.
if(SKBUILD)
  set(python_required REQUIRED)
endif()
find_package(Python 3.11 ${python_required} COMPONENTS Interpreter Development.SABIModule)
if(NOT Python_FOUND)
  message(NOTICE "The headers of Python 3.11 or later were not found, so the Python package is left out.")
  return()
endif()

file(GLOB extension_sources CONFIGURE_DEPENDS python/extension/*.c)
Python_add_library(kindred_python MODULE USE_SABI 3.11 WITH_SOABI ${extension_sources})
set_target_properties(kindred_python PROPERTIES OUTPUT_NAME _core)
target_link_libraries(kindred_python PRIVATE kindred_library OpenMP::OpenMP_C)
# A conda interpreter's RPATH selects conda's libraries. A RUNPATH here would switch that off for the direct dependencies
# alone, and so combine the system's libcrypto with conda's newer libssl.
target_link_options(kindred_python PRIVATE LINKER:--exclude-libs,ALL LINKER:--disable-new-dtags)

if(SKBUILD)
  install(TARGETS kindred_python DESTINATION kindred)
elseif(KINDRED_SANITIZE)
  # An interpreter without the sanitizers cannot load it. The target remains for clang-tidy.
  set_target_properties(kindred_python PROPERTIES EXCLUDE_FROM_ALL ON)
else()
  # Links to the modules, so that PYTHONPATH=build/python finds the package without an install.
  set(package_directory ${PROJECT_BINARY_DIR}/python/kindred)
  set_target_properties(kindred_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package_directory})
  file(GLOB modules CONFIGURE_DEPENDS python/kindred/*.py)
  file(GLOB old_links ${package_directory}/*.py)
  if(old_links)
    file(REMOVE ${old_links})
  endif()
  file(MAKE_DIRECTORY ${package_directory})
  foreach(path ${modules})
    cmake_path(GET path FILENAME name)
    file(CREATE_LINK ${path} ${package_directory}/${name} SYMBOLIC)
  endforeach()
endif()
