"""Pallas kernels with interpret=True: right ones pass, and their wrong twins fail."""

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas as pl

import opcheck

each_dtype = pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
CUBE = {"define": "x * x * x", "inputs": {"x": [2, 32]}}


@jax.jit
def times(a, b):
    """Pallas cannot differentiate a kernel that reads its place in the grid."""

    def kernel(a, b, out):
        row = pl.program_id(0)
        out[row, :] = a[row, :] * b[row, :]

    shape = jax.ShapeDtypeStruct(a.shape, a.dtype)
    return pl.pallas_call(kernel, shape, grid=(len(a),), interpret=True)(a, b)


def bare_cube(x):
    return times(times(x, x), x)


def cube(backward=lambda x, g: 3 * times(times(x, x), g)):
    function = jax.custom_vjp(bare_cube)
    function.defvjp(lambda x: (function(x), x), lambda x, g: (backward(x, g),))
    return function


def missing_order(report):
    case = report["cases"][0]
    assert any(f"order {case['order'] + 1} is not implemented" in note for note in case["notes"])
    return case["order"] + 1


@each_dtype
def test_an_order_that_pallas_cannot_differentiate_is_not_implemented(dtype):
    assert missing_order(opcheck.check(cube(), **CUBE, dtype=dtype)) == 2


@each_dtype
def test_a_wrong_backward_kernel_fails(dtype):
    with pytest.raises(AssertionError, match=r"(?s)FAIL.*dx: \d+ of 64 elements over budget"):
        opcheck.check(cube(lambda x, g: 3 * times(times(x, g), g)), **CUBE, dtype=dtype)


def test_a_kernel_without_a_backward_pass_warns():
    with pytest.warns(opcheck.UnverifiedWarning, match="no backward pass"):
        assert missing_order(opcheck.check(bare_cube, **CUBE)) == 1


@pytest.mark.parametrize("keys", [{"order": 2}, {"order": 1, "forward_mode": True}])
def test_a_stated_order_that_is_not_implemented_is_inconclusive(keys):
    with pytest.raises(AssertionError) as caught:
        opcheck.check(cube(), **CUBE, **keys)
    assert caught.value.report["cases"][0]["status"] == "inconclusive"


def test_a_backward_kernel_that_raises_fails():
    with pytest.raises(AssertionError, match=r"(?s)FAIL.*incompatible shapes"):
        opcheck.check(cube(lambda x, g: times(x, g[:, :5])), **CUBE)


def test_without_interpret_a_kernel_is_skipped_on_a_cpu():
    def kernel(x, out):
        out[...] = x[...] ** 3

    function = pl.pallas_call(kernel, jax.ShapeDtypeStruct((2, 32), jnp.float32))
    with pytest.raises(opcheck.Skipped, match="interpret=True"):
        opcheck.check(function, **CUBE, framework="jax")


def matmul(total_dtype):
    def kernel(a, b, out):
        def step(k, total):
            part = pl.ds(16 * k, 16)
            products = jnp.dot(a[:, part], b[part, :], preferred_element_type=jnp.float32)
            return total + products.astype(total_dtype)

        zeros = jnp.zeros(out.shape, total_dtype)
        out[...] = jax.lax.fori_loop(0, b.shape[0] // 16, step, zeros).astype(out.dtype)

    @jax.jit
    def function(a, b):
        shape = jax.ShapeDtypeStruct((len(a), b.shape[1]), a.dtype)
        return pl.pallas_call(kernel, shape, interpret=True)(a, b)

    return function


@each_dtype
def test_a_narrow_accumulator_fails(dtype):
    inputs = {"a": [16, 512], "b": [512, 16]}
    case = {"define": "a @ b", "inputs": inputs, "dtype": dtype, "order": 0}
    opcheck.check(matmul(jnp.float32), **case)
    with pytest.raises(AssertionError, match=r"(?s)FAIL.*over budget"):
        opcheck.check(matmul(jnp.bfloat16 if dtype == "bf16" else jnp.float16), **case)


def row_sums(masks):
    def kernel(x, out):
        inside = jnp.arange(32) < (30 if masks else 32)
        out[...] = jnp.where(inside, x[...], 0).sum(1, jnp.float32).astype(out.dtype)

    @jax.jit
    def function(x):
        block = pl.BlockSpec((4, 32), lambda: (0, 0))
        shape = jax.ShapeDtypeStruct((4,), x.dtype)
        return pl.pallas_call(kernel, shape, in_specs=[block], interpret=True)(x)

    return function


@each_dtype
def test_a_block_that_is_read_past_the_edge_fails(dtype):
    case = {"define": "sum(x, 1)", "inputs": {"x": [4, 30]}, "dtype": dtype, "order": 0}
    opcheck.check(row_sums(masks=True), **case)
    with pytest.raises(AssertionError, match=r"(?s)FAIL.*got NaN"):
        opcheck.check(row_sums(masks=False), **case)
