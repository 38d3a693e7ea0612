"""No files of the package import each other in a circle, even from inside a function."""

import ast
import graphlib
from importlib.util import resolve_name

from tests.support import ROOT

SOURCE = ROOT / "src"
FILES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.glob("trio_sse/**/*.py")
}


def imported_by(path):
    package = ".".join(path.parent.relative_to(SOURCE).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield name if (name := f"{base}.{alias.name}") in FILES else base


def test_no_files_import_each_other_in_a_circle():
    graph = {name: FILES.keys() & imported_by(path) for name, path in FILES.items()}
    assert "trio_sse.server._quart" in graph["trio_sse.server._response"]
    graphlib.TopologicalSorter(graph).prepare()  # Its CycleError lists the circle.
