"""The manual's examples run as shown, and its Python reference agrees with the signatures."""

import ast
import importlib.metadata
import inspect
import json
import os
import shutil
import sys
from pathlib import Path

import manual
import pytest
from manual import PAGES, ROOT

import opcheck as package
from opcheck.program import program_path


def keywords_of(function):
    return set(inspect.signature(function).parameters)


@pytest.mark.parametrize(
    "path", [each for each in PAGES if manual.blocks_of(each, "console")], ids=lambda x: x.name
)
def test_a_page_prints_what_it_shows(opcheck, path):
    if "```cuda" in path.read_text() and not shutil.which("nvcc"):
        pytest.skip("this needs nvcc")
    folders = Path(sys.executable).parent, program_path().parent, os.environ["PATH"]
    environment = os.environ | {"PATH": ":".join(map(str, folders)), "COLUMNS": "200"}
    if not importlib.metadata.entry_points(group="pytest11", name="opcheck.pytest_plugin"):
        environment["PYTHONPATH"] = str(Path(package.__file__).parents[1])
        environment["PYTEST_PLUGINS"] = "opcheck.pytest_plugin"
    manual.run_examples(path, environment)


def test_each_call_that_is_shown_fits_its_signature():
    trees = [ast.parse(text) for path in PAGES for text in manual.blocks_of(path, "python")]
    calls = [x for tree in trees for x in ast.walk(tree) if isinstance(x, ast.Call)]
    ours = [call for call in calls if ast.unparse(call.func).startswith("opcheck.")]
    assert len(ours) > 20
    for call in ours:
        signature = inspect.signature(getattr(package, call.func.attr))
        signature.bind(*call.args, **{each.arg: each.value for each in call.keywords})


def test_the_reference_lists_every_name_and_keyword():
    assert [x for x in package.__all__ if f"`opcheck.{x}`" not in manual.page("python.md")] == []
    listed = manual.listed_in("python.md", "check and hunt")
    assert listed | {"function"} == keywords_of(package.hunt)
    assert manual.listed_in("models.md", "Keywords") | {"model"} == keywords_of(package.compare)


def test_check_and_hunt_take_every_key_of_a_case():
    schema = json.loads((ROOT / "specs/spec.schema.json").read_text())
    assert set(schema["$defs"]["case"]["properties"]) <= keywords_of(package.check)
    hunts = dict(inspect.signature(package.hunt).parameters)
    del hunts["trials"], hunts["time"]
    assert hunts == dict(inspect.signature(package.check).parameters)
