"""Random definitions, and PyTorch running the same text: a right implementation in working
precision that shares no code with the reference, for values or for derivatives."""

import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F

ROWS, COLUMNS = 12, 40
SHAPES = {
    "x": [ROWS, COLUMNS],
    "y": [ROWS, COLUMNS],
    "bias": [COLUMNS],
    "gain": [ROWS, 1],
    "w": [COLUMNS, COLUMNS],
}
DEVIATIONS = {"w": COLUMNS**-0.5}
DTYPES = {"f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

# Each keeps values near 1, so that a deep graph is neither saturated nor drowned.
SMOOTH = [
    "0.7 * (A + B)",
    "A - 0.4 * B + 0.1",
    "A * tanh(B)",
    "A + 0.1 * tanh(A)",
    "A * sigmoid(1.702 * A)",
    "A / (1.5 + cos(B))",
    "erf(A) + 0.3 * B",
    "erfc(A) - 0.5 * B",
    "softplus(A) - 0.8",
    "log1p(square(A)) + 0.5 * B",
    "A * exp(-0.125 * square(B))",
    "sin(A) + 0.5 * A",
    "A * (1 + square(B)) ** -0.3",
    "0.8 * A + 0.5 * bias",
    "A * (1 + 0.2 * gain)",
    "A @ w",
    "0.7 * (A @ w + bias)",
    "0.7 * sum(A[:, None] * w, -1) + 0.5 * B",
    "A - mean(A, 0, True)",
    "A + mean(B * A, -1, True)",
    "A * rsqrt(mean(square(A), -1, True) + 1e-3)",
    "(A - mean(A, -1, True)) / sqrt(var(A, -1, True) + 1e-3)",
    "layer_norm(A, eps=1e-3)",
    "20 * softmax(A) - 0.5",
    "log_softmax(A) + 4",
    "A - 0.25 * logsumexp(B, -1, True)",
    "A + softmax(0.1 * (A @ B.T)) @ A",
    "concat([A[:, 15:], B[:, :15]], 1)",
]
KINKED = [
    "relu(A) - 0.3 * B",
    "maximum(A, B) - 0.5",
    "abs(A) - 0.8",
    "clip(A, -1, 1.5)",
    "where(B > 0, A, 0.2 * A)",
    "A - 0.3 * max(A, -1, True)",
]


def _reduction(function):
    return lambda x, axis, keepdims=False: function(x, dim=axis, keepdim=keepdims)


PLAIN = """tanh sigmoid sin cos erf erfc exp log log1p sqrt rsqrt square abs relu maximum clip where
    concat"""
FUNCTIONS = {
    **{name: getattr(torch, name) for name in PLAIN.split()},
    **{name: _reduction(getattr(torch, name)) for name in ["sum", "mean", "logsumexp"]},
    "max": _reduction(torch.amax),
    "var": _reduction(lambda x, **how: torch.var(x, correction=0, **how)),
    "softplus": lambda x: F.softplus(x, threshold=40),
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    # PyTorch's own has a wrong third derivative.
    "layer_norm": lambda x, eps: (
        (x - x.mean(-1, True)) * (x.var(-1, correction=0, keepdim=True) + eps).rsqrt()
    ),
    "stop_gradient": torch.detach,
}


def run(statements, inputs, change=lambda name, value: value):
    scope = FUNCTIONS | inputs
    for statement in statements:
        name, formula = statement.split(" = ", 1)
        scope[name] = change(name, eval(formula, scope))
    return scope["out"]


@dataclass
class Fault:
    """Every other column of one step is too large, in its value or only in its gradient."""

    step: str
    size: float
    in_gradient: bool

    def __call__(self, name, value):
        if name != self.step:
            return value
        factor = 1 + self.size * (torch.arange(COLUMNS, dtype=torch.float64) % 2)
        wrong = (value.double() * factor).to(value.dtype)
        return wrong + (value - wrong).detach() if self.in_gradient else wrong


class Graph:
    def __init__(self, seed):
        self.seed = seed
        draw = self.draw = random.Random(seed)
        self.dtype = list(DTYPES)[seed % 4]
        is_wide = self.dtype in ("f64", "f32")
        depth = draw.choice([2, 4, 8, 24] if is_wide else [2, 4, 8])
        self.order = draw.choice(
            [1, 2, 3] if is_wide and depth <= 8 else [1, 1, 2][: 1 + depth % 8]
        )
        names, self.statements = ["y", "x"], []
        for i in range(depth):
            form = draw.choice(KINKED if draw.random() < 0.15 else SMOOTH)
            formula = form.replace("A", names[-1]).replace("B", draw.choice(names[:-1]))
            names.append(f"t{i}")
            self.statements.append(f"t{i} = {formula}")
        self.statements.append(f"out = {names[-1]} * (1 + 0.2 * cos(y))")
        self.steps = names[2:]
        words = set(" ".join(self.statements).translate(str.maketrans("()[],.", "      ")).split())
        self.inputs = [name for name in SHAPES if name in words]

    def kernel(self, change=lambda name, value: value):
        return lambda *given: run(
            self.statements, dict(zip(self.inputs, given, strict=True)), change
        )

    def keys(self):
        inputs = {
            name: {"shape": SHAPES[name], "fill": {"normal": [0, DEVIATIONS.get(name, 1)]}}
            for name in self.inputs
        }
        return {"op": "random", "define": self.statements, "inputs": inputs, "dtype": self.dtype,
                "order": self.order, "seed": self.seed, "framework": "torch"}  # fmt: skip

    def fault(self, times):
        """One that moves a result by about so many times the right implementation's own error."""
        fault = Fault(self.draw.choice(self.steps), 0.01, self.draw.random() < 0.5)
        generator = torch.Generator().manual_seed(self.seed)
        dtype = DTYPES[self.dtype]

        def drawn(name):
            return (torch.randn(SHAPES[name], generator=generator) * DEVIATIONS.get(name, 1)).to(
                dtype
            )

        inputs, cotangent = [drawn(name) for name in self.inputs], drawn("y")

        def result(working, *change):
            leaves = [each.detach().to(working).requires_grad_() for each in inputs]
            out = self.kernel(*change)(*leaves)
            if fault.in_gradient:
                out = torch.autograd.grad(out, leaves[0], cotangent.to(working))[0]
            return out.detach().double()

        exact = result(torch.float64)
        if self.dtype == "f64":
            error = (result(torch.float32) - exact).norm() * 2.0**-29
        else:
            error = (result(dtype) - exact).norm()
        fault.size *= float(times * error / (result(torch.float64, fault) - exact).norm())
        return fault
