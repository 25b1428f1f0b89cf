"""libdevice for Triton's interpreter. Each function is computed in f64 and rounded once.

Triton's own CUDA declarations choose the symbol and check the types, as they do for a GPU.
"""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from triton.language.extra.cuda import libdevice

from opcheck.triton_patches.formats import encode

Function = Callable[..., Any]


def _special(name: str) -> Function:
    return lambda x: getattr(torch.special, name)(torch.from_numpy(x)).numpy()


def _round_half_away(x: Any) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _sinpi(x: Any) -> Any:
    whole = np.rint(x)
    return np.sin(math.pi * (x - whole)) * (1 - 2 * (whole % 2))


def _norm(*sides: Any) -> Any:
    return functools.reduce(np.hypot, sides)


_SAME_IN_NUMPY = """abs fabs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin
    cos tan sinh cosh tanh hypot fmod copysign signbit isnan isinf"""

_FUNCTIONS: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    **{name: _special(name) for name in ("erf", "erfc", "erfcx", "erfinv")},
    **dict.fromkeys(("pow", "powi"), np.power),
    **dict.fromkeys(("round", "llround"), _round_half_away),
    **dict.fromkeys(("llrint", "nearbyint"), np.rint),
    **dict.fromkeys(("finite", "isfinite"), np.isfinite),
    **dict.fromkeys(("div", "divide"), np.divide),
    **dict.fromkeys(("ldexp", "scalbn"), lambda x, n: np.ldexp(x, n.astype(np.int32))),
    **dict.fromkeys(("norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *sides: 1 / _norm(*sides)),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "rcp": np.reciprocal,
    "fma": lambda x, y, z: x * y + z,
    "fdim": lambda x, y: np.maximum(x - y, 0),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "exp10": lambda x: 10**x,
    "sinpi": _sinpi,
    "cospi": lambda x: _sinpi(0.5 - np.abs(np.fmod(x, 2))),
    "lgamma": _special("gammaln"),
    "normcdf": lambda x: _special("erfc")(-x / math.sqrt(2)) / 2,
    "normcdfinv": _special("ndtri"),
    "erfcinv": lambda x: -_special("ndtri")(x / 2) / math.sqrt(2),
    "cyl_bessel_i0": _special("i0"),
    "cyl_bessel_i1": _special("i1"),
}

_ROUNDINGS = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}


def implementation(function: Any) -> Any:
    """CUDA's function in place of an empty one of `triton.language.extra.libdevice`."""
    if getattr(function, "__module__", None) != "triton.language.extra.libdevice":
        return function
    name = {"fast_tanhf": "tanh"}.get(function.__name__, function.__name__)
    if not hasattr(libdevice, name):
        raise NotImplementedError(f"CUDA's libdevice has no {name}")
    return getattr(libdevice, name)


@functools.cache
def _find(symbol: str) -> Function:
    name = symbol.removeprefix("__nv_").removeprefix("fast_").removesuffix("_rn")
    if match := re.fullmatch(r"__nv_(?:float|double)2u?(?:int|ll)_(r[nzdu])", symbol):
        return _ROUNDINGS[match[1]]  # type: ignore[no-any-return, unused-ignore]
    if re.fullmatch(r"__nv_\w+2(float|double)_rn", symbol):
        return lambda x: x
    # A symbol may have an f or a d, for its type, at either end.
    for stem in (name, re.sub("[fd]$", "", name)):
        for candidate in (stem, re.sub("^[fd]", "", stem)):
            if candidate in _FUNCTIONS:
                return _FUNCTIONS[candidate]
    raise NotImplementedError(f"Triton's interpreter has no {symbol}")


def evaluate(symbol: str, operands: list[Any], dtype: Any) -> Any:
    arrays = [each.data for each in operands]
    if "_as_" in symbol:
        kind = "f" if dtype.scalar.is_floating() else "i"
        return encode(arrays[0].view(f"{kind}{arrays[0].itemsize}"), dtype)
    if symbol.startswith("__nv_nextafter"):
        return encode(np.nextafter(*arrays), dtype)
    return encode(_find(symbol)(*(each.astype(np.float64) for each in arrays)), dtype)
