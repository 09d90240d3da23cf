"""The layers of CONTRIBUTING.md, checked against the includes."""

import graphlib
import re

import pytest
from support import ROOT_DIRECTORY

SOURCE_DIRECTORY = ROOT_DIRECTORY / "src"


@pytest.fixture(scope="module")
def includes():
    """Maps each of the library's files to the project's files that it includes."""
    paths = [*SOURCE_DIRECTORY.rglob("*.*"), *ROOT_DIRECTORY.glob("include/kindred/*.h")]
    graph = {
        path: {SOURCE_DIRECTORY / name for name in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)}
        | {ROOT_DIRECTORY / "include" / name for name in re.findall(r"#include <(kindred/.+)>", path.read_text())}
        for path in paths
    }
    assert set().union(*graph.values()) <= set(graph)
    return graph


def test_includes_have_no_cycle(includes):
    assert len(list(graphlib.TopologicalSorter(includes).static_order())) == len(includes)


def test_each_directory_includes_only_earlier_layers(includes):
    layers = re.findall(r"^\| `src/(\w+)`", (ROOT_DIRECTORY / "CONTRIBUTING.md").read_text(), re.MULTILINE)
    assert sorted(layers) == sorted(path.name for path in SOURCE_DIRECTORY.iterdir())

    def get_layer(path):
        return layers.index(path.relative_to(SOURCE_DIRECTORY).parts[0]) if SOURCE_DIRECTORY in path.parents else -1

    violations = [
        (path, header) for path in includes for header in includes[path] if get_layer(header) > get_layer(path)
    ]
    assert violations == []
