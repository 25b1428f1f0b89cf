"""The manual's links lead somewhere, and its reference pages agree with the source."""

import json
import re
from pathlib import Path

import manual
import pytest
from manual import PAGES, ROOT

CASE_KEYS = json.loads((ROOT / "specs/spec.schema.json").read_text())["$defs"]["case"]["properties"]


def anchors_of(path):
    headings = re.findall(r"(?m)^#+ (.*)", manual.prose_of(path))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links_of(path):
    for link in re.findall(r"\]\((?!https://)([^)]+)\)", manual.prose_of(path)):
        file, _, anchor = link.partition("#")
        yield (path.parent / file).resolve() if file else path, anchor


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{path.name}: {target.name}#{anchor}"
        for path in PAGES
        for target, anchor in links_of(path)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {target for target, _ in links_of(readme)} == {readme}


def test_the_command_line_page_is_the_help(opcheck):
    is_current = manual.page("cli.md") == manual.command_line_page(opcheck.program)
    assert is_current, "run python3 tests/manual.py"


def test_the_keys_are_those_of_the_schema():
    assert manual.listed_in("specs.md", "Keys") == set(CASE_KEYS)
    settings = CASE_KEYS["precision"]["anyOf"][0]["properties"]
    assert manual.listed_in("precision.md", "Settings") == set(settings)


def test_the_cpp_methods_are_those_of_the_header():
    header = (ROOT / "include/opcheck/check.h").read_text()
    public = header.split("class Check {")[1].split(" private:")[0]
    methods = set(re.findall(r"(?m)^  Check& (\w+)\(", public))
    verdicts = {"passed", "failed", "inconclusive", "skipped", "refused"}
    assert manual.listed_in("cpp.md", "Reference") - verdicts - {"Check", "verdict"} == methods


@pytest.mark.parametrize("name", ["specs.md", "functions.md", "quantised.md"])
def test_a_spec_that_is_shown_is_valid(opcheck, name):
    text = manual.blocks_of(ROOT / "docs" / name, "json")[0]
    kernel = re.search(r'"impl": "(.*?)"', text)[1]
    Path(kernel).touch()
    Path("spec.json").write_text(text)
    assert f"@{kernel}" in opcheck("list", "spec.json")
