"""Scripts and benchmarks run too seldom to notice that a name has moved."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("folder", ["scripts", "benchmarks"])
def test_what_they_import_from_the_package_is_there(folder):
    imports = [
        (path, node)
        for path in sorted((ROOT / folder).rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("cafeboost")
    ]
    assert imports
    for path, node in imports:
        exec(compile(ast.Module([node], []), path, "exec"), {})
