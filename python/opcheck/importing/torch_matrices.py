"""PyTorch's linear algebra: the text of its factorisations, and the other ops in terms of those."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from opcheck.importing.script import Value, literal
from opcheck.importing.torch_rules import Call, Rule

_TAYLOR_TERMS = 18  # of exp(A) for a norm of up to 1, which is exact in fp64


def _parts(c: Call, formula: str, count: int) -> list[Any]:
    whole = c.script.name(formula)
    return [f"{whole}[{i}]" for i in range(count)]


def _no_error(c: Call) -> Value:
    """LAPACK's `info` for each matrix."""
    return c.script.full(c[0].shape[:-2], 0, "i32")


def _unused(c: Call, dtype: str | None = None) -> Value:
    return c.script.full((0,), 0, dtype or c.dtype)


def _cholesky(c: Call) -> list[Any]:
    return [f"cholesky({c(0)}.mH).mH" if c["upper"] else f"cholesky({c(0)})", _no_error(c)]


def _eigh(c: Call) -> list[Any]:
    a = f"{c(0)}.mT" if c["UPLO"].upper() == "U" else c(0)
    return _parts(c, f"eigh({a})", 2) if c["compute_v"] else [f"eigvalsh({a})", _unused(c)]


def _svd(c: Call) -> list[Any]:
    if not c["compute_uv"]:
        return [_unused(c), f"svdvals({c(0)})", _unused(c)]
    return _parts(c, f"svd({c(0)}, {c['full_matrices']})", 3)


def _qr(c: Call) -> list[Any]:
    q, r = _parts(c, f"qr({c(0)}, {literal(c['mode'] if c['mode'] != 'r' else 'reduced')})", 2)
    return [_unused(c) if c["mode"] == "r" else q, r]


def _lu_factor(c: Call) -> Any:
    if not c["pivot"]:
        return NotImplemented
    both, swaps = _parts(c, f"lu_factor({c(0)})", 2)
    return [both, f"cast({swaps} + 1, i32)", _no_error(c)]


def _lu_unpack(c: Call) -> list[Any]:
    *_, m, n = c[0].shape
    k, both = min(m, n), c(0)
    order = f"row_order({c(1, '')} - 1, {m})[..., None, :]"
    p = f"cast({order} == arange({m})[:, None], {c.dtype})" if c["unpack_pivots"] else _unused(c)
    if not c["unpack_data"]:
        return [p, _unused(c), _unused(c)]
    return [p, f"where(eye({m}, {k}), 1, tril({both}[..., :{k}]))", f"triu({both}[..., :{k}, :])"]


def _solve(c: Call) -> list[Any]:
    a, b = c[0].shape, c[1].shape
    if len(b) == 1 or b == a[:-1]:
        x = f"solve({c(0)}, {c(1)}[..., None])[..., 0]"
    else:
        x = f"solve({c(0)}, {c(1)})" if c["left"] else f"solve({c(0)}.mT, {c(1)}.mT).mT"
    return [x, _no_error(c)]


def _solve_triangular(c: Call) -> str:
    turn = "" if c["left"] else ".mT"
    is_lower = c["upper"] != c["left"]
    return f"solve_triangular({c(0)}{turn}, {c(1)}{turn}, {is_lower}, {c['unitriangular']}){turn}"


MATRIX_RULES: dict[str, Rule] = {
    "linalg_det": lambda c: f"det({c(0)})",
    "linalg_slogdet": lambda c: _parts(c, f"slogdet({c(0)})", 2),
    "linalg_pinv": lambda c: f"pinv({c(0)})",
    "linalg_inv_ex": lambda c: [f"inv({c(0)})", _no_error(c)],
    "linalg_cholesky_ex": _cholesky,
    "_linalg_eigh": _eigh,
    "_linalg_svd": _svd,
    "linalg_qr": _qr,
    "linalg_lu_factor_ex": _lu_factor,
    "lu_unpack": _lu_unpack,
    "linalg_solve_ex": _solve,
    "linalg_solve_triangular": _solve_triangular,
}


def _identity_like(a: Tensor) -> Tensor:
    return torch.eye(a.shape[-1], dtype=a.dtype, device=a.device).expand_as(a)


def linalg_lu(a: Tensor, pivot: bool = True) -> Any:
    return torch.lu_unpack(*torch.linalg.lu_factor_ex(a, pivot=pivot)[:2])


def linalg_lu_solve(
    both: Tensor, pivots: Tensor, b: Tensor, left: bool = True, adjoint: bool = False
) -> Tensor:
    if not left:
        return linalg_lu_solve(both, pivots, b.mH, True, not adjoint).mH
    solve, p = torch.linalg.solve_triangular, torch.lu_unpack(both, pivots, False)[0]
    if adjoint:
        return p @ solve(both.mH, solve(both.mH, b, upper=False), upper=True, unitriangular=True)
    return solve(both, solve(both, p.mT @ b, upper=False, unitriangular=True), upper=True)


def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower, solve = factor.mH if upper else factor, torch.linalg.solve_triangular
    return solve(lower.mH, solve(lower, b, upper=False), upper=True)


def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    lower = factor.mH if upper else factor
    inverse = torch.linalg.solve_triangular(lower, _identity_like(lower), upper=False)
    return inverse.mH @ inverse


def triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    x = torch.linalg.solve_triangular(
        a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unitriangular
    )
    return x, a.expand(*x.shape[:-2], -1, -1).clone()


def _truncated_inverse(a: Tensor, is_kept: Tensor) -> Tensor:
    """`is_kept` marks the singular values that count."""
    u, values, vh = torch.linalg.svd(a, full_matrices=False)
    return vh.mH * (is_kept / values.where(is_kept, 1)).unsqueeze(-2) @ u.mH


def _counting_values(a: Tensor, atol: Any, rtol: Any) -> tuple[Tensor, Tensor]:
    """The singular values, and which of them lie above the tolerance."""
    values = torch.linalg.svdvals(a.detach())
    if rtol is None:
        rtol = 0 if atol is not None else max(a.shape[-2:]) * torch.finfo(a.dtype).eps
    atol, rtol = (
        torch.as_tensor(x or 0 if not isinstance(x, Tensor) else x).to(values)[..., None]
        for x in (atol, rtol)
    )
    return values, values > torch.maximum(atol, rtol * values[..., :1])


def linalg_pinv(
    a: Tensor, *rcond: Any, atol: Any = None, rtol: Any = None, hermitian: bool = False
) -> Any:
    """At full rank, the op has a rule."""
    if rcond:
        return torch.linalg.pinv(a, rtol=rcond[0], hermitian=any(rcond[1:]) or hermitian)
    if hermitian:
        mirrored = a + (a.tril() + a.tril(-1).mT - a).detach()
        return torch.linalg.pinv(mirrored, atol=atol, rtol=rtol)
    is_kept = _counting_values(a, atol, rtol)[1]
    return NotImplemented if bool(is_kept.all()) else _truncated_inverse(a, is_kept)


def linalg_lstsq(
    a: Tensor, b: Tensor, rcond: float | None = None, driver: str | None = None
) -> Any:
    driver = driver or ("gels" if a.is_cuda else "gelsy")
    is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
    sides = b.unsqueeze(-1) if is_vector else b
    values, is_kept = _counting_values(a, None, 0 if driver == "gels" else rcond)
    x = torch.linalg.pinv(a, rtol=0 if driver == "gels" else rcond) @ sides
    has_residuals = a.shape[-2] > a.shape[-1] and driver != "gelsy" and bool(is_kept.all())
    return (
        x.squeeze(-1) if is_vector else x,
        (a @ x - sides).square().sum(-2) if has_residuals else a.new_empty(0),
        is_kept.sum(-1) if driver != "gels" else a.new_empty(0, dtype=torch.long),
        values if driver in ("gelsd", "gelss") else a.new_empty(0),
    )


def linalg_matrix_exp(a: Tensor) -> Tensor:
    """By scaling and squaring."""
    norm = a.detach().abs().sum(-2).amax() if a.numel() else a.new_zeros(())
    halvings = next((n for n in range(64) if not bool(norm > math.ldexp(1, n))), 64)
    scaled = a / 2**halvings
    total = _identity_like(a)
    for k in range(_TAYLOR_TERMS, 0, -1):
        total = _identity_like(a) + scaled @ total / k
    for _ in range(halvings):
        total = total @ total
    return total


def ormqr(a: Tensor, tau: Tensor, c: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    if not left:
        return ormqr(a, tau, c.mH, True, not transpose).mH
    vectors = a.tril(-1) + torch.eye(*a.shape[-2:], dtype=a.dtype, device=a.device)
    for k in range(tau.shape[-1])[:: 1 if transpose else -1]:
        v, size = vectors[..., k : k + 1], tau[..., k, None, None]
        c = c - (size.conj() if transpose else size) * v @ (v.mH @ c)
    return c


def linalg_householder_product(a: Tensor, tau: Tensor) -> Tensor:
    return ormqr(a, tau, torch.eye(*a.shape[-2:], dtype=a.dtype, device=a.device).expand_as(a))


MATRIX_SPELLINGS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (
        linalg_lu, linalg_lu_solve, cholesky_solve, cholesky_inverse, triangular_solve, linalg_pinv,
        linalg_lstsq, linalg_matrix_exp, ormqr, linalg_householder_product,
    )
}  # fmt: skip
