#!/bin/sh
# Installs the system packages that a job needs and that are missing. Where there is no apt, it lists them.
# GCC 16 and CMake 4.4 are checked and not installed, as a distribution's packages of them may be older.
#
# usage: scripts/packages.sh build|cuda|mpi|test|python|deb|lint...
set -eu

packages_for() {
    case $1 in
    build)
        echo make binutils libc6-dev pkg-config libdnnl-dev libopenblas-openmp-dev liblapacke-dev libzip-dev \
            libjansson-dev libcsv-dev libfast-float-dev libssl-dev libcurl4-openssl-dev libhdf5-dev libmatio-dev \
            libexpat1-dev \
            libgif-dev libjpeg-dev libpng-dev libwebp-dev libtiff-dev \
            libnifti-dev libyaml-dev libunistring-dev zlib1g-dev
        ;;
    test) echo libcmocka-dev python3 python3-dev python3-venv chromium libopenmpi-dev openmpi-bin iproute2 procps strace \
        clang-22 libclang-rt-22-dev libomp-22-dev ;;
    cuda) echo g++ ;; # a host compiler for nvcc, which rejects GCC 16
    mpi) echo libopenmpi-dev openmpi-bin ;;
    python) echo python3 python3-dev python3-venv ;;
    deb) echo dpkg-dev file ;;
    lint) echo clang-format-22 clang-tidy-22 ;;
    *)
        echo "usage: $0 build|cuda|mpi|test|python|deb|lint..." >&2
        exit 2
        ;;
    esac
}

# usage: require_version NAME MINIMUM PROGRAM FOUND
require_version() {
    if [ -n "$4" ] && printf '%s\n' "$2" "$4" | sort --check=silent --version-sort; then
        return
    fi
    echo "Kindred requires $1 $2 or later, but \`$3\` is ${4:+version }${4:-not $1, or is not installed}." >&2
    echo "docs/install.md says how to get it." >&2
    exit 1
}

check_toolchain() {
    for compiler in "${CC:-cc}" "${CXX:-c++}"; do
        require_version GCC 16 "$compiler" "$($compiler -dumpfullversion 2>/dev/null || true)"
    done
    require_version CMake 4.4 cmake "$(cmake --version 2>/dev/null | sed -n 's/^cmake version //p')"
}

needed=
for job in "$@"; do
    [ "$job" != build ] || check_toolchain
    needed="$needed $(packages_for "$job")"
done

if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "Kindred needs your system's equivalents of these Debian packages:$needed"
    exit 0
fi

missing=
for package in $needed; do
    dpkg-query --show --showformat '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "Installing system packages:$missing"
as_root=
[ "$(id -u)" = 0 ] || as_root=sudo
# shellcheck disable=SC2086
if ! { $as_root apt-get update -qq &&
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing; }; then
    echo "They could not be installed. If you have them from elsewhere, run: make PACKAGES=true" >&2
    exit 1
fi
