"""Solvers and factorisations: any stable algorithm and any valid factors pass."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import pytest
import torch
from torch import linalg
from verdicts import fails, passes

import opcheck


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def conditioned(n, condition):
    left, _, right = linalg.svd(normal(n, n).double())
    return (left * condition ** -torch.linspace(0, 1, n) @ right).float()


def positive(a):
    return a @ a.mT / 6 + 0.5 * (jnp if isinstance(a, jax.Array) else torch).eye(6)


def functions_of(la):
    return {
        "solve": lambda a: la.solve(a, a.mT[..., :2] ** 2),
        "inv": lambda a: la.inv(a),
        "det": lambda a: la.det(a),
        "slogdet": lambda a: la.slogdet(a)[1],
        "cholesky": lambda a: la.cholesky(positive(a)),
        "qr": lambda a: tuple(la.qr(a[..., :4])),
        "eigh": lambda a: tuple(la.eigh(a + a.mT)),
        "eigvalsh": lambda a: la.eigvalsh(a + a.mT),
        "svd": lambda a: tuple(la.svd(a[..., :4], full_matrices=False)),
        "svdvals": lambda a: la.svdvals(a),
        "cross": lambda a: la.cross(a[..., :3], a[..., 3:]),
        "norm": lambda a: la.matrix_norm(a, ord="nuc") + la.norm(a),
    }


FUNCTIONS = {"torch": functions_of(linalg), "jax": functions_of(jnp.linalg)}
FUNCTIONS["torch"]["lu"] = lambda a: tuple(linalg.lu(a))
FUNCTIONS["jax"]["lu"] = lambda a: jax.scipy.linalg.lu(a[0])
FUNCTIONS["torch"]["triangular"] = lambda a: linalg.solve_triangular(positive(a), a, upper=True)
FUNCTIONS["jax"]["triangular"] = lambda a: jax.scipy.linalg.solve_triangular(positive(a), a)


@pytest.mark.parametrize("name", FUNCTIONS["torch"])
@pytest.mark.parametrize("framework", FUNCTIONS)
def test_each_function(framework, name):
    f, a = FUNCTIONS[framework][name], normal(2, 6, 6)
    is_torch = framework == "torch"
    a = a if is_torch else jnp.asarray(a)
    passes(f, f, a, order=3 if is_torch else 1)
    fails(lambda a: f(a * 1.001), f, a, order=0)


def by_qr(a, b):
    q, r = linalg.qr(a)
    return linalg.solve_triangular(r, q.mT @ b, upper=True)


@pytest.mark.parametrize("condition", [3, 1e3])
def test_the_budget_of_a_solve_follows_the_condition_number(condition):
    inputs = conditioned(24, condition), normal(24, 3)
    passes(linalg.solve, linalg.solve, *inputs)
    passes(by_qr, linalg.solve, *inputs)
    fails(lambda a, b: linalg.solve(a.half().float(), b), linalg.solve, *inputs, order=0)


def test_the_normal_equations_square_the_condition_number():
    inputs = conditioned(24, 1e3), normal(24, 3)
    fails(lambda a, b: linalg.solve(a.T @ a, a.T @ b), linalg.solve, *inputs, order=0)


def eliminate(a, pivot_of):
    """P, L and U."""
    a, rows = a.clone(), torch.arange(len(a))
    for k in range(len(a) - 1):
        other = k + pivot_of(a[k:, k].abs())
        a[[k, other]], rows[[k, other]] = a[[other, k]], rows[[other, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= a[k + 1 :, k].outer(a[k, k + 1 :])
    return torch.eye(len(a))[rows].T, a.tril(-1) + torch.eye(len(a)), a.triu()


def test_any_stable_choice_of_pivots():
    def lu(a):
        return tuple(linalg.lu(a))

    def first_large_one(sizes):
        return int((sizes >= sizes.max() / 2).int().argmax())

    a = normal(12, 12)
    assert not torch.equal(eliminate(a, first_large_one)[0], lu(a)[0])
    passes(lambda a: eliminate(a, first_large_one), lu, a, order=0)
    fails(lambda a: eliminate(a, lambda sizes: int(sizes.argmin())), lu, a, order=0)
    fails(lambda a: (lu(a)[0].T, *lu(a)[1:]), lu, a, order=0)


def test_any_signs_that_keep_the_product():
    signs = torch.tensor([1, -1, -1, 1, -1.0])

    def qr(a, left=1, right=1):
        q, r = linalg.qr(a)
        return q * left, (r.T * right).T

    def svd(a, left=1, right=1):
        u, s, vh = linalg.svd(a, full_matrices=False)
        return u * left, s, (vh.T * right).T

    def eigh(a, scale=1, order=slice(None)):
        values, vectors = linalg.eigh(a + a.T)
        return values, vectors[:, order] * scale

    for f in (qr, svd):
        passes(lambda a, f=f: f(a, signs, signs), f, normal(8, 5))
        fails(lambda a, f=f: f(a, signs, 1), f, normal(8, 5))
    passes(lambda a: eigh(a, signs), eigh, normal(5, 5))
    fails(lambda a: eigh(a, order=[1, 0, 2, 3, 4]), eigh, normal(5, 5))


def test_gram_schmidt_loses_orthogonality():
    def gram_schmidt(a):
        q = torch.zeros_like(a)
        for k in range(a.shape[1]):
            rest = a[:, k] - q @ (q.T @ a[:, k])
            q[:, k] = rest / rest.norm()
        return q, (q.T @ a).triu()

    passes(gram_schmidt, lambda a: tuple(linalg.qr(a)), conditioned(16, 3), order=0, vary=[])
    fails(gram_schmidt, lambda a: tuple(linalg.qr(a)), conditioned(16, 1e3), order=0)


def test_a_solve_whose_gradient_forgets_the_transpose():
    class Solve(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            x = linalg.solve(a, b)
            ctx.save_for_backward(a, x)
            return x

        @staticmethod
        def backward(ctx, v):
            a, x = ctx.saved_tensors
            return -linalg.solve(a.T, v) @ x.T, linalg.solve(a, v)

    fails(Solve.apply, lambda a, b: linalg.solve(a, b), normal(8, 8), normal(8, 2), saying="db")


def test_a_singular_matrix_gives_no_verdict():
    def reference(a):
        return torch.linalg.inv_ex(a)[0]

    with pytest.raises((opcheck.SpecError, opcheck.NotVerified), match="singular") as raised:
        opcheck.check(reference, reference=reference, inputs=(torch.ones(3, 3),), fixed="a")
    assert "FAIL" not in str(raised.value)
