"""Tests the output of `cmake --install`: the C library, the manual and the shell completions."""

import re
import subprocess
from pathlib import Path

import pytest
from support import BUILD_DIRECTORY, ROOT_DIRECTORY


def run_shell(script, **options):
    return subprocess.run(["bash", "-ec", script], check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prefix")
    run_shell(f"cmake --install '{BUILD_DIRECTORY}' --prefix '{directory}'")
    return directory


def read_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT_DIRECTORY / "docs/c.md").read_text(), re.DOTALL)


def get_compiler_flags(prefix):
    library_directory = next(prefix.rglob("libkindred.so")).parent
    flags = run_shell(f"PKG_CONFIG_PATH={library_directory}/pkgconfig pkg-config --cflags --libs kindred").strip()
    return f"-Wall -Werror {flags} -Wl,-rpath,{library_directory}"


def test_documented_evaluation_reads_estimates_from_memory(release_command, prefix):
    """One representation predicts 7 of the 8 choices. The other predicts only the remaining one."""
    Path("evaluate.c").write_text(read_code_blocks("c")[1])
    output = run_shell(f"cc -std=c11 evaluate.c {get_compiler_flags(prefix)} -o evaluate && ./evaluate")
    assert re.fullmatch(r"accuracy 0\.875 \[0\.\d+, 1\.000\]\ngain 0\.750\n", output)


def test_headers_compile_as_cpp(release_command, prefix):
    run_shell(f"echo '#include <kindred/kindred.h>' | c++ -Wall -Werror -fsyntax-only -I{prefix}/include -xc++ -")


def test_documented_program_builds_with_cmake_and_pkg_config(release_command, prefix):
    Path("project.c").write_text(read_code_blocks("c")[0])
    Path("CMakeLists.txt").write_text(read_code_blocks("cmake")[0].replace("0.3", "0.1"))  # which 0.1's users ask for
    run_shell(f"cmake -S . -B b -DCMAKE_PREFIX_PATH={prefix} && cmake --build b")
    run_shell(f"cc project.c {get_compiler_flags(prefix)} -o project")
    model, features = (ROOT_DIRECTORY / "tests/released/0.1" / name for name in ("model.safetensors", "features.npy"))
    run_shell(f"{prefix}/bin/kindred project {model} {features} -o expected.npy")
    for program in ("b/project", "./project"):
        run_shell(f"{program} {model} {features} actual.npy && cmp actual.npy expected.npy && rm actual.npy")


def test_library_exports_exactly_declared_symbols(prefix):
    headers = "".join(path.read_text() for path in prefix.glob("include/kindred/*.h"))
    exported = run_shell(f"nm -D --defined-only --format=just-symbols {next(prefix.rglob('libkindred.so'))}").split()
    assert {name for name in exported if not name.startswith(".gomp")} == set(
        re.findall(r"^KD_API [^(]*?(kd_\w+)\(", headers, re.MULTILINE)
    )


def test_manuals_list_every_help_option(release_command, prefix):
    run_shell(f"'{BUILD_DIRECTORY}/kindred-manual' markdown commands.md")
    assert Path("commands.md").read_text() == (ROOT_DIRECTORY / "docs/commands.md").read_text(), "run `make docs`"
    options = set(
        re.findall(r"^  (?:-o, )?--([\w-]+)", release_command("eval", "brain", "--help").stdout, re.MULTILINE)
    )
    for name in ("kindred.1", "_kindred", "kindred.fish"):
        text = next(prefix.rglob(name)).read_text().replace("\\-", "-")
        assert all(option in text for option in options)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("s", "similar sae"),
        ("eval r", "reward rsa"),
        ("train x.npy --re", "--recipe --report --resume"),
        ("train x.npy --recipe ", "warm paper direct"),
        ("eval rsa --distance co", "correlation cosine"),
        ("train x", ""),
    ],
)
def test_bash_completion_suggests_expected_words(prefix, line, expected):
    words = " ".join(f"'{word}'" for word in line.split(" "))
    script = f"COMP_WORDS=(kindred {words}); COMP_CWORD={line.count(' ') + 1}; _kindred; echo ${{COMPREPLY[*]}}"
    assert run_shell(f"set +e; . {prefix}/share/bash-completion/completions/kindred; {script}").strip() == expected
