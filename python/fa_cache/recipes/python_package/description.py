"""Tells whether a build reads a file, such as its README, only to describe its wheel."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from fa_cache.watching.inputs import text_of

_IN_SETTINGS = re.compile(r"\s*(readme|long.description)\b")  # a line of a .toml or .cfg file


def _uses_of(name: str, scope: ast.AST) -> Iterator[ast.AST]:
    names = (node for node in ast.walk(scope) if isinstance(node, ast.Name))
    return (node for node in names if node.id == name and isinstance(node.ctx, ast.Load))


def _goes_elsewhere(file: str, script: ast.Module) -> bool:
    """Whether what is made from the name `file` reaches anything but `long_description=`.

    It is followed through expressions, variables and the results of functions.
    """
    parents = {child: node for node in ast.walk(script) for child in ast.iter_child_nodes(node)}
    texts = (node for node in ast.walk(script) if isinstance(node, ast.Constant))
    waiting: list[ast.AST] = [node for node in texts if f"/{node.value!s}".endswith(f"/{file}")]
    if not waiting:
        return True
    seen = set()
    while waiting:
        if (node := waiting.pop()) in seen:
            continue
        seen.add(node)
        match node:
            case ast.keyword(arg="long_description"):
                pass
            case ast.Assign(targets=[ast.Name(id=name)]):
                waiting += _uses_of(name, script)
            case ast.withitem(optional_vars=ast.Name(id=name)):
                waiting += _uses_of(name, parents[node])
            case ast.Return():
                while not isinstance(node, ast.FunctionDef | ast.Module):
                    node = parents[node]
                waiting += _uses_of(getattr(node, "name", ""), script)
            case ast.expr() | ast.keyword():
                waiting.append(parents[node])
            case _:
                return True
    return False


def is_only_described_by(file: str, scripts: Iterable[Path]) -> bool:
    """Whether `scripts` name `file`, and each only as the wheel's description."""
    naming = {path: text for path in scripts if file in (text := text_of(path))}
    for path, text in naming.items():
        if path.name == "setup.py":  # another module's names could be used anywhere
            if _goes_elsewhere(file, ast.parse(path.read_bytes())):
                return False
        elif not all(_IN_SETTINGS.match(line) for line in text.splitlines() if file in line):
            return False
    return bool(naming)
