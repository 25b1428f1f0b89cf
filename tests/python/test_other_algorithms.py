"""Right kernels that take another way than their reference, each beside a wrong one."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from verdicts import fails, passes


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(1)


def winograd(points, dtype=torch.float32):
    """For a filter of 3 by 3, with Toom and Cook's matrices at these points and infinity."""
    side = len(points) + 1

    def powers(count):
        return np.vstack([np.vander(np.array(points, float), count, True), np.eye(count)[-1]])

    scales = np.array([[np.prod([p - q for q in points if q != p])] for p in points] + [[1]])
    matrices = powers(side - 2).T, powers(3) / scales, np.linalg.inv(powers(side)).T * scales
    back, of_filter, of_image = (torch.tensor(each).float() for each in matrices)

    def kernel(x, w):
        tiles = F.pad(x, [1] * 4).unfold(2, side, side - 2).unfold(3, side, side - 2)
        filters = (of_filter @ w @ of_filter.T).to(dtype).float()
        products = torch.einsum("bcijxy,ocxy->boijxy", of_image @ tiles @ of_image.T, filters)
        return (back @ products @ back.T).transpose(3, 4).reshape(len(x), len(w), *x.shape[2:])

    return kernel


@pytest.mark.parametrize("points", [[0, 1, -1], [0, 1, -1, 2, -2]])
def test_winograd(points):
    def direct(x, w):
        return F.conv2d(x, w, padding=1)

    inputs = torch.randn(2, 4, 24, 24), torch.randn(8, 4, 3, 3)
    passes(winograd(points), direct, *inputs)
    fails(winograd(points, torch.float16), direct, *inputs)


def recurrent(q, k, v, g):
    state, rows = q.new_zeros(q.shape[1], v.shape[1]), []
    for t in range(len(q)):
        state = state * g[t, :, None].exp() + k[t].outer(v[t])
        rows.append(q[t] @ state)
    return torch.stack(rows)


def chunked(*tensors, totals=torch.float32):
    state, rows = 0 * tensors[1].T @ tensors[2], []
    for q, k, v, g in zip(*(x.split(32) for x in tensors), strict=True):
        b = g.cumsum(0).to(totals).float()
        is_later = torch.ones(len(q), len(q)).triu(1)[..., None] > 0
        decays = (b[:, None] - b).masked_fill(is_later, -torch.inf).exp()
        rows.append((q * b.exp()) @ state + (q[:, None] * k * decays).sum(-1) @ v)
        state = state * b[-1, :, None].exp() + (k * (b[-1] - b).exp()).T @ v
    return torch.cat(rows)


def with_gate_gradient(of_terms):
    class Scan(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *tensors):
            ctx.save_for_backward(*tensors)
            return chunked(*tensors)

        @staticmethod
        def backward(ctx, dy):
            q, k, v, g = ctx.saved_tensors
            _, (dq, dk, dv) = torch.autograd.functional.vjp(
                lambda *x: chunked(*x, g), (q, k, v), dy
            )
            return dq, dk, dv, of_terms((q * dq - k * dk).flip(0)).flip(0)

    return Scan.apply


def test_a_chunked_scan():
    inputs = *(torch.randn(80, 8) for _ in "qkv"), F.logsigmoid(torch.randn(80, 8))
    passes(with_gate_gradient(lambda x: x.cumsum(0)), recurrent, *inputs)
    fails(with_gate_gradient(lambda x: x.cumsum(0) - x), recurrent, *inputs, saying="dg")
    fails(with_gate_gradient(lambda x: x.half().float().cumsum(0)), recurrent, *inputs, saying="dg")
    fails(lambda *x: chunked(*x, totals=torch.float16), recurrent, *inputs, order=0)


def test_a_triangle_that_is_added_into_its_result():
    def panels(a, c, end=None):
        for panel in a[:, :end].split(64, 1):
            c = c + (panel @ panel.T).tril()
        return c

    def reference(a, c):
        return c + (a @ a.T).tril()

    inputs = torch.randn(16, 8192), 100 * torch.randn(16, 16)
    passes(panels, reference, *inputs, order=0)
    fails(lambda a, c: panels(a, c, -1), reference, *inputs, order=0)


def test_tanh_by_way_of_a_sigmoid():
    def kernel(x):
        return 2 * torch.sigmoid(2 * x) - 1

    x, allowed = torch.randn(64, 64), {"absolute_sigmoids": True}
    fails(kernel, torch.tanh, x, saying='"absolute_sigmoids": true')
    passes(kernel, torch.tanh, x, precision=allowed)
    fails(lambda x: kernel(x) + 1e-5, torch.tanh, x, precision=allowed)


def test_experts_in_bf16_with_tokens_near_a_tie():
    def experts(x, gate, w, capacity=None):
        weights, chosen = (x @ gate).float().softmax(-1).topk(2)
        out = torch.zeros_like(x)
        for e in range(len(w)):
            token, slot = (each[:capacity] for each in torch.where(chosen == e))
            out = out.index_add(0, token, x[token] @ w[e] * weights[token, slot, None].to(x.dtype))
        return out

    inputs = [torch.randn(shape).bfloat16() / 2 for shape in ((128, 16), (16, 8), (8, 16, 16))]
    case = passes(experts, lambda x, gate, w: experts(x, gate, w), *inputs, order=0)
    assert any("near a tie" in note for note in case["notes"])
    fails(lambda *x: experts(*x, 30), lambda x, gate, w: experts(x, gate, w), *inputs, order=0)
