"""Compiled programs kept in the user's cache folder, which may be missing or read-only."""

import contextlib
import functools
import gzip
import hashlib
import os
import pickle
import platform
import re
import uuid
import warnings
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import platformdirs
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from gdjax import storage
from gdjax.engine.compiled import cached
from gdjax.engine.maps import Map
from gdjax.errors import Error

_LARGEST = 1 << 28  # bytes of JAX's own cache
_MOST_STORED = 512  # programs, of some 30 kB each
_TROUBLE = r"Error (reading|writing) persistent compilation cache entry for '(\w+)'"


@functools.cache
def _origin() -> bytes:
    """All that machine code depends on. Unlike processors may share a home folder."""
    cpu = platform.uname().machine
    with contextlib.suppress(OSError):
        cpu += str(re.findall(r"(?:flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text())[:1])
    versions = jax.__version__, jaxlib.__version__, os.environ.get("XLA_FLAGS"), cpu
    code = b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))
    return hashlib.sha256(repr(versions).encode() + (code or os.urandom(16))).digest()


def _load(path: Path, device: jax.Device) -> Map:
    (code, given, found), *rest = pickle.loads(gzip.decompress(path.read_bytes()))  # with a CRC
    if b"lapack" in code:  # JAX binds LAPACK only when it lowers a call, or else crashes
        jax.jit(jax.lax.linalg.cholesky).lower(np.ones((1, 1)))
    return Map(deserialize_and_load(code, given, found, device.client, [device]), *rest)


def _store(path: Path, program: Map) -> None:
    with storage.atomic(path, durable=False) as file:
        entry = serialize(program.call), *program[1:]
        file.write(gzip.compress(pickle.dumps(entry), 1))
    for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-_MOST_STORED]:
        old.unlink()


def stored(key: Hashable, device: jax.Device, dtype: np.dtype, build: Callable[[str], Map]) -> Map:
    """A program that knows no model and no data, and so is compiled once on a machine.

    `build` takes a name. A new one keeps it out of JAX's cache, whose programs do not serialize.
    """

    def load_or_build() -> Map:
        if device.platform != "cpu":
            return build("rows")
        name = hashlib.sha256(_origin() + repr((key, dtype, device)).encode()).hexdigest()
        folder = str(jax.config.values["jax_compilation_cache_dir"] or "")
        local = folder and "://" not in folder
        path = Path(folder if local else platformdirs.user_cache_dir("gdjax"), "gdjax-steps", name)
        with contextlib.suppress(Exception):  # it is missing, or damaged in any way
            return _load(path, device)
        program = build(f"rows_{uuid.uuid4().hex}")
        with contextlib.suppress(Error, OSError):
            _store(path, program)
        return program

    return cached((key, dtype), device, dtype, load_or_build)


def _heal(folder: Path, action: str, program: str) -> None:
    """JAX never replaces an entry, so one that a kill or a full disk cut short would stay."""
    stamped = jax.config.values["jax_compilation_cache_max_size"] > 0
    for entry in folder.glob(f"{program}-*-cache" if action == "reading" else "*-cache"):
        stamp = entry.with_name(entry.name.removesuffix("cache") + "atime")
        if action == "reading" or (stamped and not stamp.exists()):
            with contextlib.suppress(OSError):
                entry.unlink()


def keep_compiled_programs() -> None:
    """For the command line: JAX's own cache, whose default skips short compilations."""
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

    def heal_or_show(message: Warning | str, *others: Any, **named: Any) -> None:
        if trouble := re.match(_TROUBLE, str(message)):
            _heal(Path(folder), *trouble.groups())
        else:
            show(message, *others, **named)

    warnings.filterwarnings("always", _TROUBLE)
    warnings.showwarning = heal_or_show
