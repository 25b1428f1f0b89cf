"""Writes the fuzzer's first inputs into the current folder, which has a subfolder per reader."""

import json
import re
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def without_comments(file):
    return json.loads(re.sub(r"(?m)^\s*//.*", "", file.read_text()))


def one_case_specs():
    for file in [*ROOT.glob("specs/conformance/*.json"), *ROOT.glob("tests/kernels/*.json")]:
        spec = without_comments(file)
        for case in spec["cases"]:
            ops = {name: op for name, op in spec.get("ops", {}).items() if name == case.get("op")}
            yield json.dumps(spec | {"ops": ops, "cases": [case]})


def formulas():
    tests = (ROOT / "tests/ops/definition_test.cpp").read_text()
    return [f"out = {each}" for each in re.findall(r'"([^"\n]*\b(?:x|y|zs)\b[^"\n]*)"', tests)]


def modules():
    """The hand-written tests, and each kernel that nvcc has compiled for the others."""
    tests = (ROOT / "tests/ops/emulator_test.cpp").read_text()
    before, after = re.findall(r'R"\((.*?)\)"', tests, re.S)
    yield from (before + each + after for each in re.findall(r'\{"([^"]*;)"', tests))
    for file in ROOT.glob("build/tests/emulator/*.o"):
        for kernel in re.findall(
            r"(?sm)^(?:\.visible )?\.entry .*?^\}$", file.read_text("latin-1")
        ):
            if len(kernel) < 12000:
                yield re.sub(r"\s*(//|\.loc\s).*", "", kernel)


def write(reader, texts):
    for number, text in enumerate(texts):
        Path(reader, f"seed{number}").write_text(text)


write("spec", one_case_specs())
write("definition", formulas())
write("ptx", modules())
write("reply", ['{"status": "done", "message": ""}'])
shutil.copy(ROOT / "tests/golden/report.json", "report")
shutil.copytree(ROOT / "specs/conformance/data", "npy", dirs_exist_ok=True)
