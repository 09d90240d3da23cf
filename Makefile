# The front door. CMake does the building.
#
#   make         build/kindred, optimised
#   make demo    the whole job on simulated data
#   make test    all tests; set KINDRED_DATA to include those on real data
#   make bench   speed beside the Python peers; ONLY="NAME..." picks benchmarks
#   make gpu     checks and times the GPU; needs only CMake, a compiler and the CUDA toolkit
#   make wheel   a Python wheel with its libraries in it, in dist/
#   make deb     a Debian package, in dist/
#   make install under PREFIX (/usr/local)
#   make docs    rewrites docs/commands.md
#   make lint    clang-format, clang-tidy, ruff and mypy
#
# Each but gpu installs the system packages that it lacks. PACKAGES=true skips that.

PACKAGES ?= scripts/packages.sh
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CMAKE_FLAGS ?=
PREFIX ?= /usr/local
VENV := build/venv
C_FILES = $(shell find cli include python src tests bench -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp')
MAKEFLAGS += --no-print-directory

.PHONY: all demo sanitized fuzzer test bench gpu wheel deb install docs lint clean
.NOTPARALLEL:

all:
	@$(PACKAGES) build
	@cmake -S . -B build --log-level=WARNING $(CMAKE_FLAGS)
	@cmake --build build --parallel $(JOBS)

demo: all
	build/kindred demo

sanitized:
	@$(PACKAGES) build test
	@cmake -S . -B build/sanitized --log-level=WARNING -DCMAKE_BUILD_TYPE=RelWithDebInfo -DKINDRED_TESTS=ON \
		-DKINDRED_SANITIZE=ON -DKINDRED_CUDA=simulated $(CMAKE_FLAGS)
	@cmake --build build/sanitized --parallel $(JOBS)

fuzzer:
	@$(PACKAGES) build test
	@cmake -S . -B build/fuzz --log-level=WARNING -DCMAKE_C_COMPILER=clang-22 -DCMAKE_BUILD_TYPE=Debug \
		-DCMAKE_CXX_COMPILER=clang++-22 -DCMAKE_C_FLAGS_DEBUG=-O1 \
		-DKINDRED_TESTS=ON -DKINDRED_SANITIZE=ON -DKINDRED_FUZZ=ON -DKINDRED_CUDA=OFF
	@cmake --build build/fuzz --target fuzz --parallel $(JOBS)

$(VENV)/ready: tests/requirements.txt
	@$(PACKAGES) test
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	@touch $@

test: sanitized fuzzer all $(VENV)/ready
	cd build/sanitized && ctest --output-on-failure
	cd build/sanitized && ONEDNN_MAX_CPU_ISA=AVX2 ctest --output-on-failure --exclude-regex test_ops
	OMP_WAIT_POLICY=passive $(VENV)/bin/pytest --numprocesses 2 --dist worksteal

bench: all $(VENV)/ready
	$(VENV)/bin/pip install --quiet --requirement bench/requirements.txt
	@cmake --build build --target peak share
	env -u OPENBLAS_CORETYPE PYTHONPATH=build/python $(VENV)/bin/python bench/run.py $(ONLY)

gpu:
	@cmake -S bench/gpu -B build/gpu --log-level=WARNING $(CMAKE_FLAGS)
	@cmake --build build/gpu --parallel $(JOBS)
	build/gpu/gpu

wheel:
	@$(PACKAGES) build python
	python3 -m venv build/wheel
	build/wheel/bin/pip install --quiet auditwheel patchelf
	rm -f build/wheel/*.whl
	build/wheel/bin/pip wheel --no-deps --config-settings cmake.define.KINDRED_MPI=OFF --wheel-dir build/wheel .
	PATH=$(CURDIR)/build/wheel/bin:$$PATH auditwheel repair --wheel-dir dist build/wheel/*.whl

deb: all
	@$(PACKAGES) deb
	cd build && cpack -B deb
	mkdir -p dist && cp build/deb/*.deb dist

install: all
	cmake --install build --prefix $(PREFIX)

docs: all
	build/kindred-manual markdown docs/commands.md

lint: sanitized $(VENV)/ready
	@$(PACKAGES) lint
	@echo clang-format; clang-format-22 --dry-run --Werror $(C_FILES)
	@echo clang-tidy; printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -n 1 -P $(JOBS) \
		clang-tidy-22 --quiet -p build/sanitized --extra-arg=-Wno-unknown-warning-option \
		$(addprefix --extra-arg=,-Xclang -analyzer-config -Xclang max-nodes=30000)
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

clean:
	rm -rf build
