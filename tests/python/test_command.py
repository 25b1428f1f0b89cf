"""The frameworks from the command line."""

import os
from pathlib import Path

import pytest


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_frameworks_own_matmul_passes_to_third_order(opcheck, framework):
    cases = opcheck.cases(
        "run", opcheck.conformance / "matmul.json", "--impl", framework, "--filter", "*_x[*null*"
    )
    assert {(c["status"], c["order"]) for c in cases} == {("passed", 3)}


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_what_init_writes_passes_and_a_change_fails(opcheck, framework):
    opcheck("init", "silu", "--lang", framework)
    opcheck("run", "silu.json", "-j1")
    file = Path(f"silu_{framework}.py")
    file.write_text(file.read_text().replace("return ", "return 1.001 * "))
    assert "1.001 times" in opcheck("run", "silu.json", "-j1", code=1)


def test_what_a_framework_lacks_is_skipped_with_its_reason(opcheck):
    spec = opcheck.spec({"op": "relu", "inputs": {"x": [9]}})
    assert "sees no CUDA device" in opcheck(
        "run", spec, "--impl", "torch", "--device", "cuda", code=3
    )
    assert "Set OPCHECK_PYTHON" in opcheck(
        "run", spec, "--impl", "jax", code=3, env=os.environ | {"OPCHECK_PYTHON": "absent"}
    )


def test_a_function_in_a_file(opcheck):
    Path("f.py").write_text("import os\ndef relu(x): return x * (x > 0)\ndef dies(x): os.abort()\n")
    spec = opcheck.spec(
        {"op": "relu", "inputs": {"x": [4, 9]}, "layouts": ["padded", "column_major"]}
    )
    opcheck("run", spec, "--impl", "numpy:f.py")
    assert "SIGABRT" in opcheck("run", spec, "--impl", "numpy:f.py:dies", code=1)
    assert "has no function absent" in opcheck("run", spec, "--impl", "numpy:f.py:absent", code=2)
