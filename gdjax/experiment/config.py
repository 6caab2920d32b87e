"""Reading a YAML config. Every error names the file, the line and the key."""

import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError

from gdjax.errors import Error, suggest
from gdjax.experiment import schema
from gdjax.experiment.code import CODE_KEYS, code_reference

MAX_BYTES, MAX_NESTING, MAX_VALUES = 256_000, 32, 500_000

_MAY_BE_NONE = "x", "sigma", "weights", "sigma_x", "trials", "by", "shared", "constraints"
_TEXT_KEYS = "cost", "model", "data", "y", "tied", "derived", *_MAY_BE_NONE  # a column may be 2020
_WORDS = {"none": None, "inf": float("inf"), "+inf": float("inf"), "-inf": float("-inf")}


class _Unpacker:
    """YAML nodes as plain data. It counts as it goes, since aliases can multiply a small file."""

    def __init__(self) -> None:
        self.left = MAX_VALUES

    def __call__(self, node: Any, key: str, depth: int = 0) -> Any:
        """`key` is the config's key that the node belongs to."""
        self.left -= 1
        if self.left < 0 or depth > MAX_NESTING:
            limits = f"{MAX_VALUES:,} values or {MAX_NESTING} levels of nesting"
            raise Error(f"It is past the limit of {limits}.")
        if isinstance(node, Mapping):
            return {
                str(name): self(value, str(name) if key == "sweep" else key, depth + 1)
                for name, value in node.items()
            }
        if isinstance(node, list):
            return [self(item, key, depth + 1) for item in node]
        if isinstance(node, str):
            is_name = key in _TEXT_KEYS and not (key in _MAY_BE_NONE and node.lower() == "none")
            return str(node) if is_name else _WORDS.get(node.lower(), str(node))
        if key in ("x", "y", "by") and not depth and type(node) is int:
            return str(node)
        if node is None or isinstance(node, bool):
            return node
        if isinstance(node, int | float):
            return int(node) if isinstance(node, int) else float(node)
        raise Error(f"{node} is a date or has a tag. Write a number, or put the text in quotes.")


def _parse(content: bytes | str, source: str) -> Any:
    yaml = YAML()
    yaml.max_depth = MAX_NESTING
    try:
        return yaml.load(io.BytesIO(content) if isinstance(content, bytes) else content)
    except MaxDepthExceededError:
        raise Error(f"{source}: it is nested past the limit of {MAX_NESTING} levels.") from None
    except (YAMLError, ValueError, TypeError) as failure:
        mark = getattr(failure, "problem_mark", None)
        problem = getattr(failure, "problem", None)
        place = f"{source}, line {mark.line + 1}" if mark else source
        problem = problem or str(failure).splitlines()[0]
        if twice := re.search(r'duplicate key "(.*?)"', problem):
            raise Error(f"{place}: {twice[1]}: this key is given twice. Remove one.") from None
        text = content if isinstance(content, bytes) else content.encode()
        mend = "Check its brackets, quotes and indentation."
        if "unacceptable character" in problem:
            mend = "Save the file as UTF-8."
        elif "\\t" in problem:
            mend = "Indent with spaces, not tabs."
        elif "\N{NO-BREAK SPACE}".encode() in text:
            mend = "It has no-break spaces, as text from a web page does. Type plain ones."
        raise Error(f"{place}: this is not valid YAML ({problem}). {mend}") from None


def _key_name(key: Any) -> str:
    return re.sub(r"[-\s]+", "_", str(key).strip().lower())


def _anchored(key: str, value: Any, folder: Path) -> Any:
    """`value` with its paths, which are relative to `folder`, made absolute."""
    if key == "sweep" and isinstance(value, dict):
        return {name: _anchored(name, item, folder) for name, item in value.items()}
    if isinstance(value, list) and key in ("sweep", "data", *CODE_KEYS):
        return [_anchored(key, item, folder) for item in value]
    if isinstance(value, dict) and key in ("models", "constraints"):
        return {name: _anchored(key, item, folder) for name, item in value.items()}
    if key == "data" and isinstance(value, str) and "://" not in value:
        return os.path.abspath(folder / os.path.expanduser(value))
    if key in CODE_KEYS and (found := code_reference(value)):
        return f"{os.path.abspath(folder / os.path.expanduser(found[0]))}:{found[1]}"
    return value


@dataclass
class Config:
    path: Path
    values: dict[str, Any] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)  # where each key was given

    def located(self, failure: Error) -> Error:
        """`failure`, led by the place in the config that caused it."""
        key = {"over": "sweep"}.get(failure.key or "", failure.key)
        if key == "out":
            return failure
        place = f"{self.places[key]}: {key}" if key in self.places else str(self.path)
        return Error(f"{place}: {failure}", key)

    def text(self) -> str:
        """The config as it ran, with overrides applied and paths resolved."""
        yaml, written = YAML(typ="safe", pure=True), io.StringIO()
        yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
        yaml.width = 1 << 16  # a report could not find the folders in a folded path
        for key, value in self.values.items():
            yaml.default_flow_style = None if isinstance(value, list | dict) else False
            yaml.dump({key: value}, written)
        return written.getvalue()

    def _set(self, assignment: str) -> None:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise Error(f"--set takes key=value, not {assignment!r}.")
        first, *inner = name.split(".", 1)
        key = _key_name(first)
        # A path or a formula is taken as it is typed, unless it is written as a list or a dict.
        verbatim = key in ("data", "cost", "model", "constraints") and not inner
        verbatim = verbatim and text[:1] not in "[{" and (key, text) != ("constraints", "null")
        verbatim = verbatim or (key in ("tied", "derived") and bool(inner) and text != "null")
        value = text if verbatim else _Unpacker()(_parse(text, f"--set {name}"), key)
        if inner:
            whole = self.values.get(key) or {}
            if isinstance(whole, str) and key in ("method", "model"):
                whole = {"name": whole}
            if not isinstance(whole, dict):
                raise Error(f"--set {name}: {key} does not go by name. Set it whole.")
            value = {**whole, inner[0]: value}
        self.values[key] = _anchored(key, value, Path.cwd())
        self.places[key] = f"--set {name}"

    def _check(self) -> None:
        keys = schema.Keys.model_fields
        for key in self.values.keys() - keys.keys():
            raise Error(f"there is no such key. {suggest(key, keys)}", key)
        try:
            checked = schema.Keys.model_validate(self.values)
        except ValidationError as failure:
            key = str(failure.errors()[0]["loc"][0])
            example = json.dumps((keys[key].examples or [])[0]).replace('"', "")
            message = f"{self.values[key]!r:.60} does not fit. {keys[key].description}"
            raise Error(f"{message} For example: {key}: {example}", key) from None
        for key, value in self.values.items():  # yes, no, and numbers in quotes
            if isinstance(value, str) and key not in _TEXT_KEYS:
                self.values[key] = getattr(checked, key)
        self.values = {key: value for key, value in self.values.items() if value is not None}
        self._check_kind()

    def _check_kind(self) -> None:
        grids = self.values.get("sweep", [])
        given = set(self.values).union(*([grids] if isinstance(grids, dict) else grids))
        comparing = bool(given & {"models", "degrees"})
        if not comparing and not given & {"cost", "model"}:
            raise Error("it needs a cost (to minimize) or a model (to fit).")
        foreign = {*schema.Fitting.model_fields, *schema.Comparing.model_fields}
        if "cost" not in given:
            others = ["sweep"] if comparing else schema.Comparing.model_fields
            foreign = {*schema.Minimization.model_fields, *others}
        kind = "a minimization" if "cost" in given else "a comparison" if comparing else "a fit"
        for key in self.values:
            if key in foreign or (key == "model" and "models" in given):
                raise Error(f"{kind} does not take this key. Remove it.", key)


def read_config(path: Path, assignments: Sequence[str] = ()) -> Config:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as failure:
        raise Error(f"Cannot read {path}: {failure.strerror}.") from None
    if len(content) > MAX_BYTES:
        cause = f"{path} is past the limit of {MAX_BYTES:,} bytes."
        raise Error(f"{cause} Put data in a table of its own.")
    tree = _parse(content, str(path))
    config = Config(path)
    unpack = _Unpacker()
    if not isinstance(tree, Mapping):
        raise Error(f"{path}: a config is a list of `key: value` lines, such as `cost: x**2`.")
    lines = tree.lc.data or {}  # type: ignore[attr-defined]
    for written, node in tree.items():
        key = _key_name(written)
        repeated = key in config.values
        line = f", line {lines[written][0] + 1}" if written in lines else ""
        config.places[key] = f"{path}{line}"
        try:
            if repeated:
                raise Error("this key is given twice. Remove one.")
            config.values[key] = _anchored(key, unpack(node, key), path.parent)
        except Error as failure:
            raise config.located(Error(str(failure), key)) from None
    for assignment in assignments:
        config._set(assignment)
    try:
        config._check()
    except Error as failure:
        raise config.located(failure) from None
    return config
