"""The folders depend on each other only as docs/architecture.md says."""

import re

import pytest

ALLOWED = {"ops": set(), "reports": set(), "specs": {"ops"}, "checker": {"ops", "specs", "reports"}}
ALLOWED["cpp"] = {"ops", "checker"}


@pytest.mark.parametrize("folder", ALLOWED)
def test_includes(opcheck, folder):
    text = "".join(
        file.read_text()
        for kind in ("h", "cpp")
        for file in (opcheck.root / folder).rglob(f"*.{kind}")
    )
    included = set(re.findall(r'#include "(?:embedded/)?(\w+)/', text))
    assert included - {"opcheck"} == ALLOWED[folder] | {folder}
