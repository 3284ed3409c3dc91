"""Imports point one way. Those inside functions and under `TYPE_CHECKING` count too."""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "resumable"

# Each may import from its own row and the rows above it. `__init__` is `import resumable`.
LAYERS = [
    ["errors", "_windows"],
    ["wire"],
    ["transports", "dialects"],
    ["strategies"],
    ["_core"],
    ["_events", "_files"],
    ["_replies"],
    ["_client"],
    ["__init__"],
    ["server", "integrations", "testing"],
    ["cli"],
    ["__main__"],
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def imports_in(package):
    """Pairs of an importing and an imported module, each as its path's parts in the package."""
    modules = {path.relative_to(package).with_suffix("").parts for path in package.rglob("*.py")}

    def find(name):
        top, *parts = name.split(".")
        found = modules & {(*parts,), (*parts, "__init__")}
        return found.pop() if found and top == package.name else None

    for module in sorted(modules):
        parent = ".".join([package.name, *module[:-1]])
        for node in ast.walk(ast.parse(package.joinpath(*module).with_suffix(".py").read_bytes())):
            targets = []
            if isinstance(node, ast.Import):
                targets = [find(alias.name) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), parent)
                targets = [find(f"{base}.{alias.name}") or find(base) for alias in node.names]
            yield from ((module, target) for target in targets if target and target != module)


def circle(imports):
    """A circle among the members of any one folder, where a subfolder counts as one member."""
    graph = defaultdict(set)
    for module, target in imports:
        depth = next(n for n, (a, b) in enumerate(zip(module, target, strict=False), 1) if a != b)
        graph["/".join(module[:depth])].add("/".join(target[:depth]))
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def against_the_layers(imports):
    return sorted({f"{'/'.join(a)} imports {b[0]}" for a, b in imports if RANK[a[0]] < RANK[b[0]]})


@pytest.fixture(scope="module")
def imports():
    return list(imports_in(PACKAGE))


def test_no_modules_or_packages_import_each_other(imports):
    assert circle(imports) == []


def test_no_import_goes_against_the_layers(imports):
    assert {module[0] for pair in imports for module in pair} == set(RANK)
    assert against_the_layers(imports) == []


@pytest.mark.parametrize(
    ("check", "files"),
    [
        (circle, {"wire/a": "import p.wire.b", "wire/b": "def f():\n from . import a"}),
        (
            circle,
            {"_events/a": "import p._files.b", "_files/b": "", "_files/c": "import p._events.a"},
        ),
        (
            against_the_layers,
            {"wire/a": "if TYPE_CHECKING:\n from p.cli import X", "cli/__init__": ""},
        ),
    ],
)
def test_the_checks_find_a_planted_fault(check, files, tmp_path):
    for name, text in files.items():
        path = tmp_path / "p" / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert check(imports_in(tmp_path / "p"))
