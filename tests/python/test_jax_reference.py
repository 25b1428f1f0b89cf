"""References in JAX: each passes against itself, wrong twins fail, and refusals name the line."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import opcheck
from opcheck import importing
from opcheck.importing.draws import Draws
from opcheck.importing.importer import Seen


def normal(*shape, dtype=jnp.float32):
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape), dtype)


X, Y, W = normal(4, 6), normal(1, 4, 6)[0], normal(6, 5)
IDS = jnp.array([[3, 0, -1], [1, 3, 2]])
WHOLE = jnp.array([-7, 7, -8, 9, 0, 100])
IMAGE = normal(2, 5, 6, 4)
NHWC = ("NHWC", "HWIO", "NHWC")
PARAMS = {"layers": [{"w": W, "b": normal(5)}, {"w": normal(5, 3), "b": normal(3)}]}


def mlp(params, x):
    for layer in params["layers"]:
        x = jax.nn.gelu(x @ layer["w"] + layer["b"])
    return {"y": x, "more": (x.sum(), x.argmax(-1))}


def attention(q, k):
    scores = jnp.where(jnp.tri(4, dtype=bool), q @ k.T / 6**0.5, -jnp.inf)
    return jax.nn.softmax(scores) @ k


def product(a, b):
    return jnp.einsum("bijc,bkjc->kbi", a, b, preferred_element_type=jnp.float32)


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def recurrence(x, y, reverse=True):
    def step(h, row):
        return jnp.tanh(h * row[0] + row[1]), h

    return lax.scan(step, jnp.zeros(6, x.dtype), (x, y), reverse=reverse)


def conv(x, w, padding=((2, 1), (-1, 2))):
    return lax.conv_general_dilated(x, w, (2, 1), padding, (2, 3), (1, 2), NHWC, 2)


def pool(x):
    window = (1, 3, 2, 1), (1, 2, 2, 1), "SAME"
    return (
        lax.reduce_window(x, -jnp.inf, lax.max, *window),
        lax.reduce_window(x, 0.0, lax.add, *window),
    )


def integers(n):
    bits = (n & 12 | n << 2) ^ ~n >> 1, lax.shift_right_logical(n, 3)
    return lax.div(n, -3), lax.rem(n, 4), n // 3, n % -4, n.astype(jnp.int8) * 9, bits


def moves(x):
    a, b = jnp.split(x[::-1, 1::2].T, [1])
    padded = lax.pad(x, 0.5, [(1, -1, 2), (-2, 1, 0)])
    return jnp.concatenate([b, a]), padded, jnp.tile(jnp.stack(jnp.unstack(x), 1), 2).ravel()


def slices(x, n):
    cut = lax.dynamic_slice(x, (n[0, 0], 1), (2, 3))
    return cut, lax.dynamic_update_slice(x, cut * 2, (n[1, 0], n[1, 2]))


def loops(x, n):
    x = lax.fori_loop(0, 3, lambda i, x: x + jnp.sin(x[i]), x)
    x *= lax.while_loop(lambda i: i < n.max() * 2, lambda i: i + 4, 1)
    return lax.cond(n.size > n.max(), jax.checkpoint(jnp.cos), jnp.exp, x)


CASES = {
    "maths": (lambda x, y: jnp.arctan2(x, y) + lax.erf(x) * jnp.exp2(y) / (1 + x**2), X, Y),
    "choices": (lambda x, y: jnp.where(x > y, lax.clamp(-0.5, x, 0.7), abs(y) % 0.7), X, Y),
    "rounding": (lambda x: (jnp.round(x), lax.round(x), (x * 99).astype(jnp.int8)), X),
    "relu": (lambda x: jax.nn.relu(x) * lax.stop_gradient(x), X),
    "softmax": (jax.nn.softmax, X),
    "logsumexp": (lambda x: (jax.nn.logsumexp(x, -1), jax.nn.log_softmax(x)), X),
    "softplus": (lambda x, y: (jax.nn.softplus(x), jnp.logaddexp(x, y)), X.at[0].set(0), Y),
    "attention": (attention, X, Y),
    "layer_norm": (layer_norm, X),
    "mlp": (mlp, PARAMS, X),
    "reductions": (lambda x: (x.prod(0), x.min(), x.argmin(0), (x > 0).any(1)), X),
    "running": (lambda x: (x.cumsum(1), x.cumprod(0), lax.cumlogsumexp(x, 1, True)), X),
    "product": (product, IMAGE, IMAGE[::-1, :3]),
    "integers": (integers, WHOLE),
    "constants": (lambda x: x[:, jnp.linspace(0, 5, 4).astype(int)] * np.arange(4.0), X),
    "moves": (moves, X),
    "embedding": (lambda table, ids: table[ids], X, IDS),
    "fill": (lambda x, n: jnp.take(x, n * 2, 0, fill_value=2), X, IDS),
    "along": (lambda x, n: jnp.take_along_axis(x[:2], n, 1), X, IDS),
    "scatter": (lambda x, n: (x.at[n * 2].add(x[0]), x.at[1:3, ::2].set(x[0, 0])), X, IDS),
    "slices": (slices, X, IDS),
    "sort": (lambda x: (jnp.sort(x), jnp.argsort(x, 0), lax.top_k(x, 2)), X),
    "conv": (conv, IMAGE, normal(3, 2, 2, 6)),
    "pool": (pool, IMAGE),
    "scan": (recurrence, X, Y),
    "loops": (loops, X, IDS),
}


def order_reached(name, order, dtype=jnp.float32):
    function, *inputs = CASES[name]
    inputs = jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, inputs)
    report = opcheck.check(jax.jit(function), reference=function, inputs=tuple(inputs), order=order)
    return report["cases"][0]["order"]


@pytest.mark.parametrize("name", [name for name in CASES if name != "integers"])
def test_a_function_passes_against_itself(name):
    assert order_reached(name, 1) == 1


def test_integers_are_exact():
    assert order_reached("integers", 0) == 0


@pytest.mark.parametrize("name", ["logsumexp", "softplus", "attention"])
def test_a_function_passes_to_third_order(name):
    assert order_reached(name, 3) == 3


@pytest.mark.parametrize("name", ["attention", "layer_norm", "logsumexp", "product"])
def test_a_function_passes_in_bf16(name):
    assert order_reached(name, 1, jnp.bfloat16) == 1


def text_of(function, x):
    trace = importing.load("jax").trace(
        lambda xs: Seen({"out": function(*xs)}), ["x"], [x], ["x"], Draws()
    )
    return "\n".join(trace.statements)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("function", [jax.nn.softmax, jax.nn.logsumexp])
def test_nothing_stands_between_exponentials_and_their_sum(function, dtype):
    text = text_of(function, X.astype(dtype))
    weights = re.search(r"(\w+) = exp\(", text)[1]
    assert f"sum({weights}," in text
    assert "maximum" not in text
    assert "abs" not in text


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("embedding", lambda table, ids: table[abs(ids)]),
        ("scan", lambda x, y: recurrence(x, y, reverse=False)),
        ("conv", lambda x, w: conv(x, w, ((1, 2), (-1, 2)))),
        ("softmax", lambda x: jax.nn.softmax(x.astype(jnp.bfloat16)).astype(x.dtype)),
        ("relu", lambda x: jax.nn.relu(x) * x),
    ],
)
def test_a_wrong_twin_fails(name, twin):
    function, *inputs = CASES[name]
    with pytest.raises(AssertionError, match="FAIL"):
        opcheck.check(jax.jit(twin), reference=function, inputs=tuple(inputs), order=1)


def test_a_wrong_gradient_names_its_parameter():
    def affine(params, x):
        return x * params["scale"] + params["shift"]

    def backward(saved, v):
        params, x = saved
        return {"scale": (v * x).sum(0), "shift": v.mean(0)}, v * params["scale"]

    kernel = jax.custom_vjp(affine)
    kernel.defvjp(lambda *given: (affine(*given), given), backward)
    inputs = ({"scale": X[0], "shift": X[1]}, Y)
    with pytest.raises(AssertionError, match="params_shift") as failure:
        opcheck.check(kernel, reference=affine, inputs=inputs, order=1)
    assert "d_params_scale" not in str(failure.value)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: jnp.nextafter(x, 1), "primitive nextafter cannot"),
        (lambda x: x if x.sum() > 0 else -x, "lax.cond"),
        (lambda x: x[x > 0], "value of a traced array"),
    ],
)
def test_a_refusal_names_the_line(function, message):
    line = f"test_jax_reference.py:{function.__code__.co_firstlineno}: "
    with pytest.raises(opcheck.SpecError, match=f"(?s){message}.*{line}"):
        opcheck.check(jnp.sin, reference=function, inputs=(X,), framework="jax")
