"""Triton kernels in its interpreter: right ones pass, and their wrong twins fail."""

import contextlib
import json
import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import opcheck
from opcheck.program import program_path

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from triton.language.extra import libdevice  # noqa: E402
from triton.language.extra.libdevice import tanh  # noqa: E402

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
each_dtype = pytest.mark.parametrize("dtype", DTYPES)


def jit(function):
    """The variable is set no longer than this, so that other tests never see it."""
    with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
        return triton.jit(function)


def fails(match="over budget"):
    return pytest.raises(AssertionError, match=f"(?s)FAIL.*{match}")


def notes_of(report):
    return " ".join(report["cases"][0]["notes"])


@jit
def map_kernel(x, out, n, BODY: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, BODY(tl.load(x + i, i < n)), i < n)


def mapped(body, dtype=None):
    def function(x):
        out = torch.empty_like(x, dtype=dtype)
        map_kernel[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), body, 1024)
        return out

    return function


def inside_a_call(action):
    """What `action` gives while the interpreter is mended."""
    results = []

    def function(x):
        if not results:
            results.append(action())
        return x.clone()

    opcheck.check(function, define="x", inputs={"x": [1]}, order=0, framework="torch")
    return results[0]


def same(got, expected):
    torch.testing.assert_close(got.double(), expected.double(), rtol=0, atol=0, equal_nan=True)


@jit
def unchanged(x):
    return x


@jit
def polynomial(x):
    return tl.where(x < -1, -x, tl.fma(x, x, x) * x - 0.5)


@jit
def polynomial_without_sign(x):
    return tl.where(x < -1, x, tl.fma(x, x, x) * x - 0.5)


@each_dtype
def test_arithmetic(dtype):
    case = {"define": "where(x < -1, -x, (x * x + x) * x - 0.5)", "inputs": {"x": [300]}}
    report = opcheck.check(mapped(polynomial), **case, dtype=dtype, order=0)
    assert "ran in Triton's interpreter" in notes_of(report)
    with fails():
        opcheck.check(mapped(polynomial_without_sign), **case, dtype=dtype, order=0)


@jit
def operators_kernel(x, y, out, N: tl.constexpr):
    i = tl.arange(0, N)
    a, b = tl.load(x + i), tl.load(y + i)
    results = (a + b, a - b, a * b, a / b, -a, tl.abs(a), a < b, a == b, a != b, a >= b)
    for row in tl.static_range(10):
        tl.store(out + row * N + i, results[row])


@each_dtype
def test_operators_round_as_pytorchs_do(dtype):
    torch.manual_seed(0)
    a, b = (torch.randn(2, 1024) * 10 ** torch.randint(-7, 5, (2, 1024)).float()).to(DTYPES[dtype])
    special = torch.tensor([0.0, -0.0, torch.inf, -torch.inf, torch.nan, 1])
    a[:36], b[:36] = torch.cartesian_prod(special, special).T
    out = a.new_empty(10, 1024)
    inside_a_call(lambda: operators_kernel[(1,)](a, b, out, 1024))
    expected = (a + b, a - b, a * b, a / b, -a, a.abs(), a < b, a == b, a != b, a >= b)
    same(out, torch.stack([each.to(a.dtype) for each in expected]))


NARROW = [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]


@pytest.mark.parametrize("narrow", NARROW, ids=str)
def test_every_value_and_every_tie_converts_as_in_pytorch(narrow):
    bits = torch.int16 if narrow.itemsize == 2 else torch.int8
    codes = torch.arange(256**narrow.itemsize).to(bits).view(narrow)
    same(inside_a_call(lambda: mapped(unchanged, torch.float32)(codes)), codes)
    finite = codes.float()[codes.float().isfinite()].unique()
    ties = finite[1:] / 2 + finite[:-1] / 2
    values = torch.cat([finite, ties, ties.nextafter(finite[1:]), ties.nextafter(finite[:-1])])
    same(inside_a_call(lambda: mapped(unchanged, narrow)(values)), values.to(narrow))


@pytest.mark.parametrize("narrow", NARROW, ids=str)
def test_overflow_saturates_in_fp8_only(narrow):
    values = torch.tensor([3.4e38, -torch.inf, torch.nan])
    top = torch.finfo(narrow).max if narrow.itemsize == 1 else torch.inf
    got = inside_a_call(lambda: mapped(unchanged, narrow)(values))
    same(got, torch.tensor([top, -top, torch.nan]))


def test_integers_convert_by_value():
    whole = torch.tensor([-259, -3, 0, 257, 100_000], dtype=torch.int32)
    same(inside_a_call(lambda: mapped(unchanged, torch.bfloat16)(whole)), whole.bfloat16())
    values = torch.tensor([-2.75, 0.5, 300], dtype=torch.bfloat16)
    same(inside_a_call(lambda: mapped(unchanged, torch.int32)(values)), values.int())


@jit
def squared(x):
    return x.to(tl.float32) * x


@jit
def squared_and_truncated(x):
    return squared(x).to(x.dtype, fp_downcast_rounding="rtz")


@jit
def squared_through_bf16(x):
    return squared(x).to(tl.bfloat16)


@each_dtype
def test_only_a_conversion_that_the_kernel_asks_for_loses_bits(dtype):
    case = {"define": "x * x", "inputs": {"x": [1000]}, "dtype": dtype, "order": 0}
    opcheck.check(mapped(squared), **case)
    with fails("toward zero" if dtype != "f32" else "over budget"):
        opcheck.check(
            mapped(squared_through_bf16 if dtype == "f32" else squared_and_truncated), **case
        )


@jit
def matmul_kernel(a, b, out, depth, TOTAL: tl.constexpr, PRECISION: tl.constexpr):
    i, k = tl.arange(0, 16), tl.arange(0, 32)
    total = tl.zeros((16, 16), TOTAL)
    for start in range(0, depth, 32):
        inside = start + k < depth
        left = tl.load(a + i[:, None] * depth + start + k[None, :], inside[None, :], 0)
        right = tl.load(b + (start + k[:, None]) * 16 + i[None, :], inside[:, None], 0)
        total += tl.dot(left, right, input_precision=PRECISION).to(TOTAL)
    tl.store(out + i[:, None] * 16 + i[None, :], total)


def matmul(total=tl.float32, precision="ieee"):
    def function(a, b):
        out = a.new_empty(16, 16)
        matmul_kernel[(1,)](a, b, out, len(b), total, precision)
        return out

    return function


MATMUL = {"define": "a @ b", "inputs": {"a": [16, 500], "b": [500, 16]}, "order": 0}


@each_dtype
def test_dot(dtype):
    assert "TF32" not in notes_of(opcheck.check(matmul(), **MATMUL, dtype=dtype))
    with fails():
        opcheck.check(matmul(tl.bfloat16 if dtype == "bf16" else tl.float16), **MATMUL, dtype=dtype)


def test_a_note_says_that_a_gpu_would_use_tf32():
    assert "TF32" in notes_of(opcheck.check(matmul(precision=None), **MATMUL))


@jit
def softmax_kernel(x, out, n, PADDING: tl.constexpr):
    i = tl.arange(0, 64)
    places = tl.program_id(0) * n + i
    row = tl.load(x + places, i < n, PADDING)
    weights = tl.exp((row - row.max(0)).to(tl.float32))
    tl.store(out + places, weights / tl.sum(weights), i < n)


@jit
def softmax_backward_kernel(y, g, out, n, PROJECTS: tl.constexpr):
    i = tl.arange(0, 64)
    places = tl.program_id(0) * n + i
    weights, slopes = tl.load(y + places, i < n, 0), tl.load(g + places, i < n, 0).to(tl.float32)
    if PROJECTS:
        slopes -= tl.sum(weights * slopes)
    tl.store(out + places, weights * slopes, i < n)


def softmax(padding=-torch.inf, projects=True):
    class Softmax(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            out = torch.empty_like(x)
            softmax_kernel[(len(x),)](x, out, x.shape[1], padding)
            context.save_for_backward(out)
            return out

        @staticmethod
        def backward(context, g):
            (y,), out = context.saved_tensors, g.new_empty(g.shape)
            softmax_backward_kernel[(len(y),)](y, g.contiguous(), out, y.shape[1], projects)
            return out

    return Softmax


@each_dtype
def test_reductions_forward_and_backward(dtype):
    case = {"op": "softmax", "inputs": {"x": [3, 50]}, "dtype": dtype}
    report = opcheck.check(softmax(), **case)
    assert report["cases"][0]["order"] == 1
    assert "order 2 is not implemented" in notes_of(report)
    with fails("out:"):
        opcheck.check(softmax(padding=0), **case)
    with fails("dx:"):
        opcheck.check(softmax(projects=False), **case)


@jit
def wide_running_sum(x):
    return tl.cumsum(x.to(tl.float32))


@jit
def narrow_running_sum(x):
    return tl.associative_scan(x.to(tl.bfloat16), 0, plus)


@jit
def plus(a, b):
    return a + b


@each_dtype
def test_scans(dtype):
    case = {"define": "cumsum(x, 0)", "inputs": {"x": [1024]}, "dtype": dtype, "order": 0}
    opcheck.check(mapped(wide_running_sum), **case)
    with fails():
        opcheck.check(mapped(narrow_running_sum), **case)


@jit
def larger_by_branch(a, b):
    if a > b:
        return a
    return b


@jit
def chain(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@jit
def folds_kernel(x, out):
    i = tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8)[None, :]
    block = tl.load(x + i)
    signs = tl.where(block < 0, -1, 1).to(block.dtype)
    results = (
        tl.sum(block, 0, keep_dims=True),
        tl.sum(block),
        tl.min(block, -1)[:, None],
        tl.argmax(block, 1)[:, None],
        tl.reduce(block, 1, larger_by_branch, keep_dims=True),
        tl.cumsum(block, 1, reverse=True),
        tl.associative_scan((signs, block), 1, chain)[1],
        tl.associative_scan((signs, block), 1, chain, reverse=True)[1],
        tl.sort(block),
    )
    for row in tl.static_range(9):
        tl.store(out + row * 32 + i, results[row])


@each_dtype
def test_reductions_and_scans_keep_their_axes_and_order(dtype):
    torch.manual_seed(0)
    x = torch.randint(-9, 10, (4, 8)).to(DTYPES[dtype])
    out = x.new_empty(9, 4, 8)
    inside_a_call(lambda: folds_kernel[(1,)](x, out))

    def chained(x):
        columns = [x[:, 0]]
        for column in x.T[1:]:
            columns.append(torch.where(column < 0, -columns[-1], columns[-1]) + column)
        return torch.stack(columns, 1)

    expected = [x.sum(0), x.sum(), x.amin(1, True), x.argmax(1, True), x.amax(1, True)]
    expected += [x.flip(1).cumsum(1).flip(1), chained(x), chained(x.flip(1)).flip(1), x.sort()[0]]
    same(out, torch.stack([each.to(x.dtype).expand(4, 8) for each in expected]))


@jit
def column_sums_kernel(x, out):
    i = tl.arange(0, 32)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.atomic_add(out + i % 64, tl.load(x + tl.program_id(0) * 32 * 64 + i))


def column_sums(total):
    def function(x):
        out = x.new_zeros(64, dtype=total)
        column_sums_kernel[(len(x) // 32,)](x, out)
        return out.to(x.dtype)

    return function


@each_dtype
def test_atomics(dtype):
    case = {"define": "sum(x, 0)", "inputs": {"x": [128, 64]}, "dtype": dtype, "order": 0}
    opcheck.check(column_sums(torch.float32), **case)
    narrow = "f16" if dtype == "f32" else dtype
    with fails():
        opcheck.check(column_sums(DTYPES[narrow]), **case)
    if narrow == dtype:
        opcheck.check(column_sums(DTYPES[narrow]), **case, precision={"accumulate": narrow})


@jit
def mish(x):
    x = x.to(tl.float32)
    return x * tanh(libdevice.log1p(tl.exp(x)))


@jit
def mish_without_one(x):
    x = x.to(tl.float32)
    return x * tanh(libdevice.log(tl.exp(x)))


@each_dtype
def test_libdevice(dtype):
    case = {"define": "x * tanh(log1p(exp(x)))", "inputs": {"x": [300]}, "dtype": dtype, "order": 0}
    opcheck.check(mapped(mish), **case)
    with fails():
        opcheck.check(mapped(mish_without_one), **case)


LIBDEVICE = {
    "rsqrt": torch.rsqrt,
    "floor": torch.floor,
    "erf": torch.erf,
    "erfinv": torch.erfinv,
    "asinh": torch.asinh,
    "expm1": torch.expm1,
    "lgamma": torch.lgamma,
    "normcdf": torch.special.ndtr,
    "fast_expf": torch.exp,
    "rcp_rn": torch.reciprocal,
    "rint": torch.round,
    "llrint": torch.round,
    "round": lambda x: (x.abs() + 0.5).floor() * x.sign(),
    "cospi": lambda x: (x * torch.pi).cos(),
    "float2int_rd": torch.floor,
    "float_as_int": lambda x: x.float().view(torch.int32),
    "isnan": torch.isnan,
    "signbit": torch.signbit,
}


def test_libdevice_has_the_values_of_pytorchs_functions():
    x = torch.tensor([-2.5, -0.75, 0.3, 0.5, 1.5, 7.25])

    def calling(function):
        @jit
        def body(x):
            return function(x)

        return mapped(body, torch.float64)(x)

    got = inside_a_call(lambda: {name: calling(getattr(libdevice, name)) for name in LIBDEVICE})
    expected = {name: function(x.double()).double() for name, function in LIBDEVICE.items()}
    torch.testing.assert_close(got, expected, rtol=2**-24, atol=1e-15, equal_nan=True)


@jit
def by_assembly(x):
    return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)


@jit
def by_bessel(x):
    return libdevice.j0(x)


@pytest.mark.parametrize(("body", "reason"), [(by_assembly, "inline_asm"), (by_bessel, "j0")])
def test_what_the_interpreter_lacks_is_skipped(body, reason):
    with pytest.raises(opcheck.Skipped, match=reason):
        opcheck.check(mapped(body), define="x", inputs={"x": [8]}, order=0)


@jit
def syntax_kernel(out, n, factor, SIZE: tl.constexpr):
    i = tl.arange(0, SIZE.value)
    tl.store(out + i, i > 0 and i < 3)
    tl.store(out + 4 + i, not (i < 1 or i > 2))
    tl.store(out + 8 + i, min(i, n))
    for step in range(n):
        tl.store(out + 12 + step, step.to(tl.float32) * factor.to(tl.float16))


def test_python_means_what_it_does_to_the_compiler():
    out = torch.zeros(14)
    inside_a_call(lambda: syntax_kernel[(1,)](out, 2, 1.5, 4))
    assert out.tolist() == [0, 1, 1, 0, 0, 1, 1, 0, 0, 1, 2, 2, 0, 1.5]


def test_anything_with_a_data_pointer_is_an_argument():
    x, out = torch.arange(4.0), torch.zeros(3)
    tail = SimpleNamespace(data_ptr=x[1:].data_ptr, dtype=x.dtype, device=x.device)
    inside_a_call(lambda: map_kernel[(1,)](tail, out, 3, unchanged, 4))
    assert out.tolist() == [1, 2, 3]


def tuned(*sizes):
    kernel = triton.autotune([triton.Config({"BLOCK": n}) for n in sizes], ["n"])(map_kernel)

    def function(x):
        out = torch.empty_like(x)
        kernel[lambda meta: (x.numel() // meta["BLOCK"],)](x, out, x.numel(), squared)
        return out

    return kernel, function


@each_dtype
def test_an_autotuner_takes_each_configuration_in_turn(dtype):
    case = {"define": "x * x", "inputs": {"x": [96]}, "dtype": dtype, "order": 0}
    kernel, function = tuned(32, 16)
    opcheck.check(function, **case)
    assert kernel.cache == {}
    with fails("the configuration that fails: map_kernel with {'BLOCK': 64}"):
        opcheck.check(tuned(32, 16, 64)[1], **case)
    with fails("32 of 96"):
        opcheck.check(tuned(64, 32)[1], **case)


def test_an_autotuner_with_a_store_of_its_own_is_left_as_it_was():
    class Store:
        def __contains__(self, key):
            return False

    kernel, function = tuned(32, 16)
    store = kernel.cache = Store()
    opcheck.check(function, define="x * x", inputs={"x": [96]}, order=0)
    assert kernel.cache is store


@jit
def unmasked_kernel(x):
    i = tl.arange(0, 8)
    tl.store(x + i, tl.load(x + i) * 2)


@jit
def unmasked_load_kernel(x, out, n):
    i = tl.arange(0, 8)
    tl.store(out + i, -tl.load(x + i), i < n)


def test_a_load_past_the_end_fails_though_its_value_is_not_used():
    def function(x):
        out = torch.empty_like(x)
        unmasked_load_kernel[(1,)](x, out, len(x))
        return out

    opcheck.check(function, define="-x", inputs={"x": [8]}, order=0)
    with fails("read 1 element past the end of x"):
        opcheck.check(function, define="-x", inputs={"x": [6]}, order=0)
    opcheck.check(function, define="-x", inputs={"x": [6]}, order=0, reads_past=8)


def test_a_store_past_the_end_fails():
    def function(x):
        unmasked_kernel[(1,)](x)
        return x

    with fails("past"):
        opcheck.check(function, define="2 * x", inputs={"x": [7]}, order=0, may_overwrite=["x"])


@jit
def with_a_wrong_shape(x):
    return x + tl.arange(0, 2)


@pytest.mark.parametrize("body", [mish, with_a_wrong_shape])
def test_the_mend_lasts_only_for_the_call(body):
    from triton.runtime import autotuner, interpreter

    def state():
        builder = interpreter.interpreter_builder
        owners = [tl, tl.core, tl.math, tl.tensor, tl.dtype, libdevice, interpreter, builder]
        owners += [interpreter.InterpretedFunction, triton.JITFunction, autotuner.Autotuner]
        found = {(str(x), name): id(each) for x in owners for name, each in vars(x).items()}
        return {key: each for key, each in found.items() if not key[1].startswith("grid_")}

    before, names = state(), set(globals())
    with contextlib.nullcontext() if body is mish else fails(r"x \+ tl.arange\(0, 2\)"):
        opcheck.check(mapped(body), define="x * tanh(log1p(exp(x)))", inputs={"x": [8]}, order=0)
    assert state() == before
    assert set(globals()) == names


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_the_variable_a_kernel_is_skipped(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    kernel = triton.jit(unmasked_kernel.fn)
    with pytest.raises(opcheck.Skipped, match="if TRITON_INTERPRET=1 is set"):
        opcheck.check(lambda x: kernel[(1,)](x), define="x", inputs={"x": torch.ones(8)})


def test_a_kernel_without_triton_gets_no_note():
    report = opcheck.check(torch.tanh, define="tanh(x)", inputs={"x": [8]}, order=0)
    assert "Triton" not in json.dumps(report)


KERNEL_FILE = """
import torch, triton, triton.language as tl

@triton.jit
def kernel(x, out):
    i = tl.arange(0, 32)
    row = tl.load(x + i)
    weights = tl.exp((row - tl.max(row)).to(tl.float32))
    tl.store(out + i, weights / weights.sum())

def softmax(x):
    out = torch.empty_like(x)
    kernel[(1,)](x, out)
    return out
"""


def test_from_the_command_line_with_the_variable_set_before_triton_is_imported(tmp_path):
    (tmp_path / "mine.py").write_text(KERNEL_FILE)
    case = {"op": "softmax", "inputs": {"x": [32]}, "order": 0, "sweep": {"dtype": list(DTYPES)}}
    (tmp_path / "spec.json").write_text(json.dumps({"version": 1, "cases": [case]}))
    words = ["run", "spec.json", "--impl=torch:mine.py", "--jobs=1", "--json=report"]
    settings = {"TRITON_INTERPRET": "1", "OPCHECK_PYTHON": sys.executable}
    subprocess.run([program_path(), *words], cwd=tmp_path, env=os.environ | settings, check=True)
    assert "Triton's interpreter" in notes_of(json.loads((tmp_path / "report").read_text()))
