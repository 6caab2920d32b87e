"""`file.py:function`: the one way in which a config or the command line runs code."""

import hashlib
import re
import runpy
import sys
from pathlib import Path
from typing import Any

from gdjax.errors import Error, suggest

CODE_KEYS = "cost", "model", "models", "constraints"


def code_reference(value: Any) -> tuple[str, str] | None:
    found = re.fullmatch(r"(.+\.py):(\w+)", value.strip()) if isinstance(value, str) else None
    return (found[1], found[2]) if found else None


class Code:
    """Runs each named file once, and keeps a digest of it."""

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        self._files: dict[Path, dict[str, Any]] = {}

    def _run(self, path: Path, key: str) -> dict[str, Any]:
        from gdjax.problem.mistakes import explain

        try:
            content = path.read_bytes()
        except OSError as failure:
            raise Error(f"Cannot read {path}: {failure.strerror}.", key) from None
        self.digests[f"the file {path.name}"] = hashlib.sha256(content).hexdigest()[:16]
        sys.path.append(str(path.absolute().parent))  # so that it can import its neighbours
        try:
            return runpy.run_path(str(path), run_name=f"gdjax_file_{len(self._files)}")
        except Exception as failure:
            raise Error(str(explain(failure, f"file {path.name}")), key) from failure

    def resolved(self, key: str, value: Any) -> Any:
        """The value of the argument `key`, with each reference replaced by its function."""
        if isinstance(value, list) and key in (*CODE_KEYS, "sweep"):
            return [self.resolved(key, item) for item in value]
        if isinstance(value, dict) and key in ("models", "constraints", "sweep"):
            return {k: self.resolved(k if key == "sweep" else key, v) for k, v in value.items()}
        if key not in CODE_KEYS or (found := code_reference(value)) is None:
            return value
        path, name = Path(found[0]), found[1]
        if path not in self._files:
            self._files[path] = self._run(path, key)
        functions = {k: v for k, v in self._files[path].items() if callable(v)}
        if name not in functions:
            raise Error(f"{path.name} has no function {name!r}. {suggest(name, functions)}", key)
        return functions[name]
