"""The saved format: plain data in, atomic files out. Nothing in it is code or a pickle.

A folder holds `result.json`, and `arrays.npz` for what is too long for JSON. `result.json` is
written last, so a folder that has it is whole.
"""

import contextlib
import csv
import io
import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from gdjax.errors import Error

FORMAT_VERSION = 2
RECORD, ARRAYS, PARAMETERS = "result.json", "arrays.npz", "parameters.csv"
UNFINISHED = ".unfinished"

Record = dict[str, Any]  # plain data, as JSON holds it
Arrays = dict[str, np.ndarray]
Folder = str | os.PathLike[str]


class Plain(list[Any]):
    """A long list that is already strict JSON, so that `plain` need not walk it."""


def plain(value: Any) -> Any:
    """`value` as strict JSON, in which NaN and infinity become the strings that float reads."""
    if isinstance(value, Plain):
        return value
    if isinstance(value, np.ndarray | np.generic):
        kind = value.dtype.kind
        if kind in "iub" or (kind == "f" and np.isfinite(np.asarray(value, float)).all()):
            return value.tolist()
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def to_json(record: Record) -> str:
    versioned = {"format_version": FORMAT_VERSION, **plain(record)}
    # A line a key: indenting further would turn off json's fast encoder.
    lines = (f"{json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in versioned.items())
    return "{\n " + ",\n ".join(lines) + "\n}\n"


def _as_text(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@") else value


def to_csv(columns: Mapping[str, np.ndarray]) -> str:
    cells = [
        map(_as_text, values)
        if values.dtype == object
        else np.where(values == values, values.astype(object), np.array(None))
        for values in columns.values()
    ]
    text = io.StringIO()
    csv.writer(text).writerows([map(_as_text, columns), *zip(*cells, strict=True)])
    return text.getvalue()


@contextlib.contextmanager
def atomic(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    """A file that appears whole or not at all."""
    draft = path.with_name(path.name + UNFINISHED)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as failure:
        raise Error(f"Cannot write {path}: {failure.strerror}.", "out") from failure
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as file:
        file.write(text.encode())


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], durable: bool = True) -> None:
    with atomic(path, durable) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def read_arrays(path: Path, prefixes: tuple[str, ...] = ("",)) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            return {name: stored[name] for name in stored.files if name.startswith(prefixes)}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as failure:
        raise Error(f"Cannot read {path}: {failure}") from None


def read_record(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
        version = int(record["format_version"])
    except (FileNotFoundError, NotADirectoryError):
        raise Error(f"{path.parent} is not a saved result: it has no {path.name}.") from None
    except (OSError, ValueError, KeyError, TypeError) as failure:
        raise Error(f"Cannot read {path} as a gdjax result: {failure}") from None
    if version > FORMAT_VERSION:
        raise Error(f"{path} has format {version}, from a newer gdjax. Upgrade gdjax to open it.")
    return record


def require_unused(folder: Path, harmless: tuple[str, ...] = ()) -> None:
    """Refuse a folder in which saving would replace something."""
    if folder.is_file() or any(file.name not in harmless for file in folder.glob("*")):
        raise Error(f"{folder} already holds files. Choose another folder, or remove it.", "out")


def save(folder: Folder, record: Record, arrays: Mapping[str, np.ndarray], table: Arrays) -> Path:
    folder = Path(folder).expanduser()
    require_unused(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ARRAYS).touch(exist_ok=False)  # of two writers at once, one fails here
    except OSError as failure:
        raise Error(f"Cannot write to {folder}: {failure.strerror}.", "out") from None
    try:
        write_arrays(folder / ARRAYS, arrays)
        if table:
            write_text(folder / PARAMETERS, to_csv(table))
        write_text(folder / RECORD, to_json(record))
    except BaseException:
        for name in ARRAYS, PARAMETERS:
            (folder / name).unlink(missing_ok=True)
        raise
    return folder


def prefixed(prefix: str, arrays: Mapping[str, np.ndarray | None]) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items() if array is not None}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    start = f"{prefix}."
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}
