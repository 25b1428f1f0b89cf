"""References in spec files, and problem files, from the command line."""

import json
import sys
from pathlib import Path

REFERENCE = """
def axpy(x, y, scale=2.0):
    return scale * x + y
"""
KERNEL = """
#include <opcheck/view.h>
template <class T>
int forward(const opcheck::KernelCall& call) {
  const auto x = call.input<T>(0);
  for (int64_t i = 0; i < x.size(); ++i)
    call.output<T>(0)[i] = call.number("scale") * x[i] SIGN call.input<T>(1)[i];
  return OPCHECK_OK;
}
OPCHECK_KERNEL(opcheck_axpy, forward)
"""
PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(width))

    def forward(self, x):
        return torch.relu(x) * self.gain

def get_inputs():
    return [torch.rand(5, 12)]

def get_init_inputs():
    return [12]
"""


def test_a_compiled_kernel_is_held_against_a_reference_and_its_trace(opcheck, monkeypatch):
    Path("ref.py").write_text(REFERENCE)
    Path("right.cpp").write_text(KERNEL.replace("SIGN", "+"))
    Path("wrong.cpp").write_text(KERNEL.replace("SIGN", "-"))
    case = {"op": "axpy", "inputs": {"x": ["N"], "y": ["N"]}, "attrs": {"scale": 0.3}}
    spec = opcheck.spec(
        case | {"sweep": {"N": [5, 40]}}, ops={"axpy": {"reference": "torch:ref.py:axpy"}}
    )
    assert "order 1 is not implemented" in opcheck("run", spec, "--impl", "right.cpp", code=3)
    Path("traced.json").write_text(opcheck("trace", spec, "--dtype", "f16"))
    cases = opcheck.cases("run", spec, "--impl", "right.cpp", "--order", 0)
    Path("saved.json").write_text(json.dumps(cases[0]["spec"]))

    monkeypatch.setenv("OPCHECK_PYTHON", f"{sys.executable}-absent")
    assert "OPCHECK_PYTHON" in opcheck("run", spec, code=2)
    opcheck("run", "saved.json")
    cases = opcheck.cases("run", "traced.json", "--order", 3)
    assert [(c["dtype"], c["order"]) for c in cases] == [("f16", 3)] * 2
    opcheck("run", "traced.json", "--impl", "right.cpp", "--order", 0)
    assert "--order 0" in opcheck("run", "traced.json", "--impl", "wrong.cpp", "--order", 0, code=1)


def test_a_problem_file_is_a_spec_and_gets_values_of_both_signs(opcheck):
    Path("problem.py").write_text(PROBLEM)
    solution = PROBLEM.split("def get_inputs")[0].replace("Model", "ModelNew")
    Path("right.py").write_text(solution.replace("torch.relu(x)", "x.clamp(min=0)"))
    Path("wrong.py").write_text(solution.replace("torch.relu(x)", "x"))
    impls = ["--impl", "torch:right.py", "--impl", "torch:wrong.py"]
    right, wrong = opcheck.cases("run", "problem.py", *impls, code=1)
    assert (right["status"], right["order"]) == ("passed", 0)
    assert {c["run"] for c in wrong["checks"] if c["status"] == "failed"} == {
        "on values of both signs"
    }


def test_a_reference_and_a_kernel_each_get_their_own_helper(opcheck):
    for folder, sign in ("good", "+"), ("bad", "-"):
        Path(folder).mkdir()
        Path(folder, "helper.py").write_text(f"def f(x, y): return x {sign} y")
        Path(folder, "k.py").write_text("def f(x, y):\n import helper\n return helper.f(x, y)")
    ops = {name: {"reference": f"torch:{name}/k.py:f"} for name in ("good", "bad")}
    cases = [{"op": name, "inputs": {"x": [5], "y": [5]}} for name in ops]
    results = opcheck.cases(
        "run", opcheck.spec(*cases, ops=ops), "--impl", "torch:good/k.py:f", code=1
    )
    assert [c["status"] for c in results] == ["passed", "failed"]
