"""An app in a script that is also imported.

Under `python jobs.py`, a module that says `from jobs import app` runs the file a second time, and so declares its
tasks on a second `Tick`. The first would find nothing to run, and would retire them all.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tick.registry import Registry


def module_name(namespace: Mapping[str, Any]) -> str:
    """The same name, whether the module is run or imported."""
    name = str(namespace.get("__name__", "app"))
    if name == "__main__":
        spec = namespace.get("__spec__")
        return str(spec.name) if spec else Path(namespace.get("__file__", "main")).stem
    return name


def gather(app: Registry) -> None:
    """Gives the script's app what other modules have declared on its imported copies."""
    for module, copy in _copies(app):
        for table in ("actions", "declarations", "suppliers"):
            for name, value in getattr(copy, table).items():
                if name not in getattr(app, table):
                    app._add(table, name, value)
        for table in ("observers", "start_hooks", "run_hooks"):
            for value in getattr(copy, table):
                function = value[1] if table == "observers" else value
                # What the file itself defines, the script has too.
                if value not in getattr(app, table) and getattr(function, "__module__", None) != module:
                    app._append(table, value)


def _copies(app: Registry) -> Iterator[tuple[str, Registry]]:
    script = getattr(sys.modules.get("__main__"), "__dict__", {})
    variables = [name for name, value in script.items() if value is app]
    if not variables or not (file := script.get("__file__")):
        return
    stem = Path(file).stem
    for name, module in list(sys.modules.items()):
        if name.rpartition(".")[2] != stem:
            continue
        copy, imported = getattr(module, variables[0], None), getattr(module, "__file__", None)
        is_copy = imported and os.path.realpath(imported) == os.path.realpath(file)
        if is_copy and isinstance(copy, Registry) and copy is not app:
            yield name, copy
