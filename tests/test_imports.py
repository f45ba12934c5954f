"""Imports point down the layers and close no circle, whether they stand at the top of a file or inside a function."""

import ast
import graphlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "feedline"
LAYERS = ["native", "common", "blocks", "storage", "ops", "actors", "profiling", "device", "serving", "loader", "api"]


def name_of(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


FILES = {name_of(file): file for file in PACKAGE.rglob("*.py")}


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            for alias in node.names:
                yield inner if (inner := f"{node.module}.{alias.name}") in FILES else node.module


IMPORTS = {name: set(imports_of(file)) for name, file in FILES.items()}


def height(module):
    """The public modules lie above all the layers."""
    part = [*module.split("."), ""][1]
    return LAYERS.index(part) if part in LAYERS else len(LAYERS)


def test_no_files_import_each_other_in_a_circle():
    graph = {name: imported & FILES.keys() for name, imported in IMPORTS.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES) > 200


def test_imports_point_down_the_layers():
    edges = [(name, other) for name in IMPORTS for other in IMPORTS[name] if other.split(".")[0] == "feedline"]
    assert [(name, other) for name, other in edges if height(other) > height(name)] == []


def test_ops_know_nothing_of_ray():
    users = [name for name in IMPORTS if any(other.split(".")[0] == "ray" for other in IMPORTS[name])]
    assert users and min(map(height, users)) > height("feedline.ops")


def ops_known_to(layer):
    """The files and folders of `ops` that a layer imports from."""
    used = {other for name in IMPORTS if name.startswith(f"feedline.{layer}") for other in IMPORTS[name]}
    return {other.split(".")[2] for other in used if other.startswith("feedline.ops.")}


@pytest.mark.parametrize("layer", ["actors", "device", "loader"])
def test_the_runtime_knows_no_op_by_its_class(layer):
    """The ops themselves are in the folders of `ops`, and in a few files beside the base classes."""
    concrete = {path.name for path in (PACKAGE / "ops").iterdir() if path.is_dir()}
    assert not ops_known_to(layer) & (concrete | {"maps", "cached", "callbacks", "flat_map", "extensions"})


@pytest.mark.parametrize("layer", ["serving", "profiling"])
def test_servers_and_profiles_know_no_transform(layer):
    assert "transforms" not in ops_known_to(layer)
