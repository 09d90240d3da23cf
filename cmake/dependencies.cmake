# Everything comes from the system's packages; scripts/packages.sh lists them.
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(PkgConfig REQUIRED)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson>=2.13)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip>=1.6)
pkg_check_modules(libcrypto REQUIRED IMPORTED_TARGET libcrypto)

pkg_check_modules(formats REQUIRED IMPORTED_TARGET expat hdf5 matio zlib yaml-0.1 libcurl>=7.87)
pkg_check_modules(images REQUIRED IMPORTED_TARGET libjpeg libpng libwebpdemux libwebp libtiff-4)

add_library(kindred_dependencies INTERFACE)

function(depend_on library header)
  find_library(${library}_LIBRARY ${library} PATH_SUFFIXES ${ARGN} REQUIRED)
  find_path(${library}_INCLUDE_DIR ${header} PATH_SUFFIXES ${ARGN} REQUIRED)
  target_include_directories(kindred_dependencies SYSTEM INTERFACE ${${library}_INCLUDE_DIR})
  target_link_libraries(kindred_dependencies INTERFACE ${${library}_LIBRARY})
endfunction()

# Debian's alternatives prefer OpenBLAS's pthread build, whose threads would fight OpenMP's, so the OpenMP build is
# linked by its path. It comes before LAPACKE, which then calls into it.
depend_on(openblas cblas.h openblas-openmp openblas)
depend_on(lapacke lapacke.h)
depend_on(dnnl dnnl.h)
depend_on(csv csv.h)
depend_on(gif gif_lib.h)
depend_on(unistring uninorm.h)
depend_on(nifti2 nifti2_io.h nifti)

find_path(fast_float_INCLUDE_DIR fast_float/fast_float.h REQUIRED)
target_include_directories(kindred_dependencies SYSTEM INTERFACE ${fast_float_INCLUDE_DIR})

target_link_libraries(kindred_dependencies INTERFACE OpenMP::OpenMP_C PkgConfig::jansson PkgConfig::libzip
                                                     PkgConfig::libcrypto PkgConfig::formats PkgConfig::images stdc++ m)
