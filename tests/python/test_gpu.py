"""PyTorch and JAX with "device": "cuda". The CPU stands in for the GPU; none of this ran on one."""

import contextlib
import ctypes
import subprocess
import sys
from pathlib import Path

import jax
import pytest
import torch

import opcheck
from opcheck import running
from opcheck.frameworks import torch_device, torch_ops
from opcheck.worker import Given, Server

SCALE = {"define": "out = 2 * x", "inputs": {"x": [4, 6]}, "order": 0}
MATMUL = {"op": "matmul", "dims": {"M": 4, "N": 5, "K": 6}, "order": 0}


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch_device, "open_gpu", lambda place: "cpu")
    monkeypatch.setattr(torch.cuda, "device", lambda device: contextlib.nullcontext())
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)


def case_of(function, **case):
    try:
        return opcheck.check(function, **case)["cases"][0]
    except opcheck.NotVerified as error:
        return error.report["cases"][0]


def causes(case):
    return [each["cause"] for each in case.get("causes", [])]


def word(tensor, index):
    return ctypes.c_float.from_address(tensor.data_ptr() + 4 * index)


def test_tensors_on_a_gpu_have_guards_strides_and_misalignment(gpu):
    seen = set()

    def right(x):
        seen.add((x.is_contiguous(), x.data_ptr() % 16 == 0))
        return torch.mul(x, 2)

    def writes_past_its_input(x):
        word(x, x.numel()).value = 1
        return torch.mul(x, 2)

    def reads_past_its_input(x):
        return torch.mul(x, 2) + 0 * word(x, x.numel()).value

    case = SCALE | {"device": "cuda", "framework": "torch"}
    assert case_of(right, layouts=["padded", "unaligned"], **case | {"order": 2})["order"] == 2
    assert {(False, True), (True, False)} <= seen
    assert causes(case_of(writes_past_its_input, **case)) == ["out_of_bounds"]
    assert causes(case_of(reads_past_its_input, **case)) == ["out_of_bounds"]
    assert causes(case_of(lambda x: x.mul_(2), **case)) == ["input_changed"]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("allocate", [torch.empty_like, torch.zeros_like])
@pytest.mark.parametrize(
    "index, side", [(23, None), (24, "past the end"), (-1, "before the start")]
)
def test_a_result_that_the_function_allocates_is_guarded(gpu, device, allocate, index, side):
    def kernel(x):
        out = allocate(x)
        word(out, index).value = 1
        return out.copy_(2 * x)

    case = case_of(kernel, device=device, framework="torch", **SCALE)
    assert causes(case) == (["out_of_bounds"] if side else [])
    assert side is None or f"wrote {side} of a tensor [4, 6]" in case["reason"]


def test_a_guarded_tensor_can_still_grow():
    def kernel(x):
        return torch.mul(x, 2, out=torch.empty(1).resize_(x.shape))

    assert case_of(kernel, **SCALE)["status"] == "passed"


def test_a_framework_that_copies_its_tensors_claims_no_memory_check():
    checks = case_of(lambda x: jax.numpy.multiply(x, 2), **SCALE)["checks"]
    [memory] = [each for each in checks if each["kind"] == "memory"]
    assert (memory["status"], "without guard bands" in memory["message"]) == ("skipped", True)


@pytest.mark.parametrize(
    "message, lasts, status",
    [
        ("CUDA error: an illegal memory access was encountered", False, "crashed"),
        ("CUDA error: CUBLAS_STATUS_INTERNAL_ERROR", True, "crashed"),
        ("CUDA out of memory. Tried to allocate 2.00 GiB", False, "unavailable"),
        ("\"addmm_cuda\" not implemented for 'Long'", False, "unsupported"),
    ],
)
def test_a_device_error_in_a_frameworks_own_op_is_no_skip(gpu, monkeypatch, message, lasts, status):
    def fail(*arguments, **keywords):
        raise RuntimeError(message)

    monkeypatch.setattr(torch_ops, "matmul", fail)
    if lasts:
        monkeypatch.setattr(torch.cuda, "synchronize", fail)
    monkeypatch.setattr(running, "Server", lambda arena, *_: Server(arena, Given("torch")))
    case = case_of(fail, device="cuda", framework="torch", **MATMUL)
    verdicts = {"crashed": "failed", "unavailable": "inconclusive", "unsupported": "skipped"}
    assert case["status"] == verdicts[status]


def test_a_gpu_that_fails_to_open_is_no_skip(monkeypatch):
    def busy(*arguments, **keywords):
        raise RuntimeError("Backend 'cuda' failed to initialize: the device is busy")

    for framework in ("torch", "jax"):
        assert case_of(abs, device="cuda", framework=framework, **SCALE)["status"] == "skipped"
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "zeros", busy)
    monkeypatch.setattr(jax, "devices", busy)
    for framework in ("torch", "jax"):
        case = case_of(abs, device="cuda", framework=framework, **SCALE)
        assert (case["status"], "fails to open" in case["reason"]) == ("inconclusive", True)


@pytest.mark.parametrize("tf32", [False, True])
def test_the_case_decides_on_tf32(gpu, tf32):
    seen = set()

    def on_torch(x, y):
        seen.add((torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32))
        return x @ y

    def on_jax(x, y):
        seen.add(jax.config.jax_default_matmul_precision)
        return x @ y

    precision = {"multiply": "tf32"} if tf32 else {}
    opcheck.check(on_torch, framework="torch", device="cuda", precision=precision, **MATMUL)
    opcheck.check(on_jax, framework="jax", precision=precision, **MATMUL)
    assert seen == {(tf32, tf32), "tensorfloat32" if tf32 else "float32"}
    assert (torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32) == (False, True)


def test_example_tensors_on_a_gpu_select_it(gpu):
    class OnGpu(torch.Tensor):
        device = "cuda:0"

    x = torch.randn(5)
    case = {"define": "out = sin(x)", "framework": "torch"}
    assert case_of(torch.sin, inputs={"x": x}, **case)["device"] == "cpu"
    assert case_of(torch.sin, inputs={"x": x.as_subclass(OnGpu)}, **case)["device"] == "cuda"


@pytest.mark.parametrize(("framework", "count"), [("torch", 13), ("jax", 4)])
def test_the_bundles_script_gives_its_verdicts_on_the_cpu(monkeypatch, framework, count):
    script = Path(__file__).parents[1] / "gpu/frameworks.py"
    monkeypatch.setenv("PYTHONPATH", str(Path(opcheck.__file__).parents[1]))
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    table = subprocess.check_output([sys.executable, script, framework, "cpu"], text=True)
    assert table.count("| as it should |") >= count, table
