"""The gamma family, the normal distribution's functions and Bessel's."""

import jax
import jax.numpy as jnp
import jax.scipy.special as jax_special
import pytest
import torch
from torch import special
from verdicts import fails, passes

POSITIVE = torch.linspace(0.1, 9, 97)
SHARES = torch.linspace(0.01, 0.98, 97)
ANY = torch.linspace(-6.1, 6, 97)
ARGUMENTS = {"gammaln": POSITIVE, "digamma": POSITIVE, "erfinv": SHARES, "ndtri": SHARES}
ARGUMENTS |= dict.fromkeys(["log_ndtr", "i0", "i0e", "i1", "i1e"], ANY)


@pytest.mark.parametrize("name", ARGUMENTS)
@pytest.mark.parametrize("library", [special, jax_special], ids=["torch", "jax"])
def test_each_function(library, name):
    def f(x):
        return getattr(library, name)(x)

    x = ARGUMENTS[name] if library is special else jnp.asarray(ARGUMENTS[name])
    passes(f, f, x, order=1)
    fails(lambda x: f(x) * 1.0001, f, x, order=0)


def test_a_series_that_is_cut_short():
    def stirling(x):
        y = x.double() + 2
        value = (y - 0.5) * y.log() - y + 0.9189385332046727 + 1 / (12 * y)
        return (value - (x * (x + 1)).log()).float()

    fails(stirling, torch.lgamma, POSITIVE)
    passes(lambda x: x.double().lgamma().float(), torch.lgamma, POSITIVE, order=3)


def test_a_slope_that_lacks_the_reflection_formula():
    def digamma(slope):
        f = jax.custom_jvp(lambda x: jax_special.digamma(x))
        f.defjvps(lambda t, _, x: t * slope(x))
        return f

    def reflected(x):
        return (jnp.pi / jnp.sin(jnp.pi * x)) ** 2 - jax_special.polygamma(1, 1 - x)

    def reference(x):
        return jax_special.digamma(x)

    keys = {"fixed": ["x"], "order": 1}
    x = -jnp.asarray(SHARES[10:80])
    passes(digamma(reflected), reference, x, **keys)
    passes(digamma(reflected), reference, x - 20, **keys)
    fails(digamma(lambda x: jax_special.polygamma(1, -x)), reference, x, **keys, saying="dx")
