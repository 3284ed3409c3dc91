"""Rules on the package's shape that no single file shows."""

import ast
from collections import Counter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "resumable"
RELEASED_TWICE = {"Response", "State"}


@pytest.fixture(scope="module")
def trees():
    return {p.relative_to(PACKAGE): ast.parse(p.read_bytes()) for p in PACKAGE.rglob("*.py")}


def test_a_replys_objects_seldom_write_to_each_others_fields(trees):
    writes = [
        f"{path}:{node.lineno}"
        for path, tree in trees.items()
        if path.parts[0] == "_replies"
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if ast.unparse(node.value) != "self"
    ]
    assert len(writes) <= 10, writes


def test_no_class_name_is_used_twice(trees):
    names = Counter(
        node.name
        for path, tree in trees.items()
        if path.parts[0] != "testing"
        for node in tree.body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert {name for name, count in names.items() if count > 1} == RELEASED_TWICE
