"""The tests' own layout. Import-linter and ruff cannot ban a module by the start of its name."""

import ast
from pathlib import Path

TESTS = Path(__file__).parent


def test_no_test_module_is_imported():
    """What several test modules share belongs in a helper module, or is a fixture."""
    found = [
        f"{path.relative_to(TESTS)}:{node.lineno}"
        for path in TESTS.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        and any(word.startswith("test_") for word in ast.unparse(node).replace(".", " ").split())
    ]
    assert found == []
