"""The folders depend on each other only as docs/architecture.md says."""

import re

import pytest

ALLOWED = {
    "ops": {"emulator"},
    "reports": set(),
    "specs": {"ops"},
    "checker": {"ops", "specs", "reports"},
}
ALLOWED["emulator"] = {"ops"}
ALLOWED["cpp"] = {"ops", "checker"}
# Each includes only those before it.
SUBFOLDERS = {
    "emulator": ["ptx", "machine", "instructions", "runtime"],
    "ops": [
        "support",
        "tensor",
        "numerics",
        "graph",
        "library",
        "text",
        "implementations",
        "primitives",
    ],
    "checker": [
        "support",
        "budget",
        "worker",
        "data",
        "random",
        "checks",
        "causes",
        "models",
        "audit",
        "run",
        "hunt",
        "cli",
    ],
}


def included_by(folder, pattern):
    files = [file for kind in ("h", "cpp") for file in folder.rglob(f"*.{kind}")]
    return {x for file in files for x in re.findall(f'#include "{pattern}/', file.read_text())}


@pytest.mark.parametrize("folder", ALLOWED)
def test_includes(opcheck, folder):
    included = included_by(opcheck.root / folder, r"(?:embedded/)?(\w+)")
    assert included - {"opcheck"} == ALLOWED[folder] | {folder}


@pytest.mark.parametrize(("folder", "layers"), SUBFOLDERS.items())
def test_subfolders_form_layers(opcheck, folder, layers):
    assert {x.name for x in (opcheck.root / folder).iterdir() if x.is_dir()} == set(layers)
    for i, name in enumerate(layers):
        included = included_by(opcheck.root / folder / name, rf"{folder}/(\w+)")
        assert included <= set(layers[: i + 1]), name


def test_the_emulator_stands_apart(opcheck):
    """It lies between the layers of ops, which see only its public headers."""
    assert included_by(opcheck.root / "emulator", r"ops/(\w+)") == {"support", "tensor"}
    assert included_by(opcheck.root / "ops", r"emulator/(\w+)") == set()
    for name in SUBFOLDERS["ops"]:
        uses_it = "emulator" in included_by(opcheck.root / "ops" / name, r"(\w+)")
        assert uses_it == (name == "implementations")
