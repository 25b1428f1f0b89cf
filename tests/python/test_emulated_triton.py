"""Triton's compiled code on the emulator.

The other tests set TRITON_INTERPRET, which Triton reads when it is imported. So these run in
processes of their own.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
KERNELS = HERE / "emulated_kernels.py"


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))


def emulated_pytest(folder, *words):
    path = os.pathsep.join([str(HERE), *sys.path])
    environment = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": path}
    options = ["-q", "-p", "opcheck.pytest_plugin", "--opcheck-emulate", "--noconftest"]
    return subprocess.run(
        [sys.executable, "-m", "pytest", *options, *words],
        env=environment | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        cwd=folder,
        stdout=subprocess.PIPE,
        text=True,
    )


def test_a_suite_that_was_written_for_a_gpu(tmp_path):
    done = emulated_pytest(tmp_path, HERE / "emulated_verdicts.py")
    assert done.returncode == 0, done.stdout


def test_an_audit_of_such_a_suite_says_that_it_was_emulated(tmp_path):
    (tmp_path / "test_tripled.py").write_text(
        "import emulated_kernels as kernels, torch\n"
        "def test_tripled():\n"
        "    x = torch.randn(100, device='cuda')\n"
        "    torch.testing.assert_close(kernels.scaled(x, 3.001), 3 * x, rtol=0.01, atol=0)\n"
    )
    done = emulated_pytest(tmp_path, "--opcheck", "--opcheck-json=audit.json")
    [case] = json.loads((tmp_path / "audit.json").read_text())["cases"]
    assert (case["status"], case["device"]) == ("failed", "emulated"), done.stdout


def test_a_spec_whose_file_needs_a_gpu_to_load(opcheck, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    case = {"op": "triple", "impl": f"torch:{KERNELS}:tripled", "inputs": {"x": [100]}, "order": 1}
    spec = opcheck.spec(
        case | {"name": "emulated", "device": "emulated"},
        case | {"name": "real", "device": "cuda"},
        case | {"name": "own", "device": "emulated", "impl": "torch"},
        ops={"triple": {"reference": f"torch:{KERNELS}:reference"}},
    )
    emulated, real, own = opcheck.cases("run", spec)
    assert (emulated["status"], emulated["device"], emulated["order"]) == ("passed", "emulated", 1)
    assert (real["status"], '"device": "emulated"' in real["reason"]) == ("skipped", True)
    assert (own["status"], "not torch's own" in own["reason"]) == ("skipped", True)
