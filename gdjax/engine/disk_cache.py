"""Compiled programs kept between runs of the command line."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax
import platformdirs

_LARGEST = 1 << 28  # bytes
_TROUBLE = r"Error (reading|writing) persistent compilation cache entry for '(\w+)'"


def _heal(folder: Path, action: str, program: str) -> None:
    """JAX never replaces an entry, so one that a kill or a full disk cut short would stay."""
    stamped = jax.config.values["jax_compilation_cache_max_size"] > 0
    for entry in folder.glob(f"{program}-*-cache" if action == "reading" else "*-cache"):
        stamp = entry.with_name(entry.name.removesuffix("cache") + "atime")
        if action == "reading" or (stamped and not stamp.exists()):
            with contextlib.suppress(OSError):
                entry.unlink()


def keep_compiled_programs() -> None:
    """Turn on JAX's disk cache, whose default skips the short compilations that gdjax has."""
    if (folder := jax.config.values["jax_compilation_cache_dir"]) is None:
        folder = platformdirs.user_cache_path("gdjax")
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _LARGEST)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    show = warnings.showwarning

    def heal_or_show(message: Any, *others: Any, **named: Any) -> None:
        if trouble := re.match(_TROUBLE, str(message)):
            _heal(Path(folder), *trouble.groups())
        else:
            show(message, *others, **named)

    warnings.filterwarnings("always", _TROUBLE)
    warnings.showwarning = heal_or_show
