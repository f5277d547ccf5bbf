"""Package attributes that are imported on first use, so that light commands start quickly."""

import ast
import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any


def lazy_imports(package: str) -> Callable[[str], Any]:
    """Return a module-level `__getattr__` that runs the package's `if TYPE_CHECKING:` imports on demand."""

    def find(name: str) -> Any:
        module = sys.modules[package]
        if name not in module.__all__:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        imports = (node for node in ast.walk(ast.parse(inspect.getsource(module))) if isinstance(node, ast.ImportFrom))
        (source,) = (str(node.module) for node in imports if name in (alias.name for alias in node.names))
        setattr(module, name, value := getattr(importlib.import_module(source), name))
        return value

    return find
