"""`make lint` holds the layers. This holds the modules within them."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "gpuforest").rglob("*.py")
}


def imports_at_load(node):
    """The modules that are imported outside functions, and not only for a type checker."""
    match node:
        case ast.Import(names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module, names):
            dotted = (f"{module}.{alias.name}" for alias in names)
            yield from (name if name in FILES else module for name in dotted)
        case ast.FunctionDef() | ast.If(test=ast.Name("TYPE_CHECKING")):
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from imports_at_load(child)


def test_no_modules_import_each_other_in_a_circle_as_they_load():
    graph = {name: {*imports_at_load(ast.parse(path.read_bytes()))} for name, path in FILES.items()}

    assert "gpuforest._ensemble.forest" in graph["gpuforest.forest"]
    TopologicalSorter(graph).prepare()  # its CycleError lists the circle
