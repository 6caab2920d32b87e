"""The manual's examples run, and print what it says that they print."""

import ast
import doctest
import functools
import importlib
import json
import re
import shutil

import jax
import pytest
from conftest import ROOT

from gdjax.experiment import schema
from gdjax.experiment.config import read_config
from gdjax.problem import costs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
LAYERS = ["errors", "interrupts", "progress", "storage", "shown", "tables", "problem", "methods"]
LAYERS += ["engine", "search", "fitting", "experiment", "report", "cli"]


def as_lines(text):
    """Rounding chooses which of some mirrored copies is shown, so those rows lose their signs,
    and their table its spacing. Other output must match exactly."""
    if "copies" not in text:
        return text.splitlines()
    lines = (line.replace("-", " ") if "copies" in line else line for line in text.splitlines())
    return [line.split() for line in lines]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.stem
)
def test_examples_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys, request):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "configs", "configs")
    if "Advertising.csv" in page.read_text():
        shutil.copy(
            request.getfixturevalue("reference_data") / "advertising.csv", "Advertising.csv"
        )
    names = {}
    monkeypatch.setattr(jax, "local_devices", functools.partial(jax.local_devices, backend="cpu"))
    try:
        for code, shown in EXAMPLE.findall(page.read_text()):
            exec(code, names)
            assert as_lines(capsys.readouterr().out) == as_lines(shown)
    finally:
        costs.COSTS.pop("double_well", None)


@pytest.mark.parametrize(
    "name",
    ["search.minimize", "fitting.fit", "fitting.many", "fitting.compare", "experiment.sweep"],
)
def test_docstring_examples(name):
    outcome = doctest.testmod(importlib.import_module(f"gdjax.{name}"))
    assert outcome.attempted and not outcome.failed


def _key_tables():
    """The tables of keys in the manual."""
    lines = []
    for section in schema.Minimization, schema.Fitting, schema.Comparing, schema.Shared:
        lines += [f"## {section.__doc__}", "", "| key | meaning | example |", "|---|---|---|"]
        for name, key in section.model_fields.items():
            example = json.dumps((key.examples or [])[0]).replace('"', "")
            lines.append(f"| `{name}` | {key.description} | `{example}` |")
        lines.append("")
    return "\n".join(lines)


def test_the_config_reference_is_the_schemas(tmp_path):
    page = (ROOT / "docs/config.md").read_text()
    assert page.endswith(_key_tables())
    assert (ROOT / "docs/config.schema.json").read_text() == schema.json_schema()
    (tmp_path / "c.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    assert read_config(tmp_path / "c.yaml").values["starts"] == 1024


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)


SOURCES = {
    path.relative_to(ROOT / "gdjax"): ast.parse(path.read_text())
    for path in (ROOT / "gdjax").rglob("*.py")
}


def _nodes(kind, folders=LAYERS):
    for path, tree in SOURCES.items():
        if path.parts[0].removesuffix(".py") in folders:
            yield from ((path, node) for node in ast.walk(tree) if isinstance(node, kind))


def test_imports_flow_one_way():
    """But a result loads `report` when it is shown."""
    for path, node in _nodes(ast.ImportFrom):
        lazy = node.col_offset and node.module.startswith("gdjax.report")
        if node.module.startswith("gdjax.") and not lazy:
            own = path.parts[0].removesuffix(".py")
            assert LAYERS.index(node.module.split(".")[1]) <= LAYERS.index(own), path


def test_each_class_name_means_one_thing():
    names = [node.name for _, node in _nodes(ast.ClassDef)]
    assert [name for name in names if names.count(name) > 1] == []


def test_no_attribute_is_assigned_after_its_object_is_built():
    built = {
        node
        for _, function in _nodes(ast.FunctionDef)
        if function.name == "__init__"
        for node in ast.walk(function)
    }
    late = [
        f"{path}: {ast.unparse(node)}"
        for path, node in _nodes(ast.Attribute, ["methods", "search", "fitting", "report"])
        if isinstance(node.ctx, ast.Store) and node not in built
    ]
    assert late == []
