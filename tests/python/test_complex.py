"""Complex tensors and Fourier transforms, in PyTorch and JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from verdicts import fails, passes

import opcheck


def normal(*shape, dtype=torch.complex64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def real(*shape):
    return normal(*shape, dtype=torch.float32)


def mixed(xp):
    return lambda a, b: xp.exp(a @ b.conj().T / 4) / (2 + abs(a[:, :1])) + xp.log(b[:, 0]) * 1j


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_arithmetic_to_third_order(dtype):
    f, inputs = mixed(torch), (normal(5, 6, dtype=dtype), normal(4, 6, dtype=dtype))
    passes(f, f, *inputs, order=3)
    fails(lambda a, b: f(a, b.conj()), f, *inputs)
    fails(lambda a, b: f(a, b) * (1 + 1e-4j), f, *inputs)


def test_complex128_that_is_computed_in_complex64():
    z = normal(64, dtype=torch.complex128)
    fails(lambda z: z.cfloat().exp().cdouble(), torch.exp, z)


def test_pytorch_conjugates_the_other_factor():
    def product(conjugate):
        class Product(torch.autograd.Function):
            @staticmethod
            def forward(ctx, a, b):
                ctx.save_for_backward(a, b)
                return a * b

            @staticmethod
            def backward(ctx, v):
                a, b = ctx.saved_tensors
                return v * conjugate(b), v * a.conj()

        return Product.apply

    passes(product(torch.conj), torch.mul, normal(8, 5), normal(1, 8, 5)[0], order=2)
    fails(product(lambda b: b), torch.mul, normal(8, 5), normal(1, 8, 5)[0], saying="dx0")


def test_jax_does_not_conjugate_it():
    def product(change):
        f = jax.custom_vjp(lambda a, b: a * b)
        f.defvjp(lambda a, b: (a * b, (a, b)), lambda ab, v: (v * change(ab[1]), v * ab[0]))
        return f

    a, b = jnp.asarray(normal(4, 6)), jnp.asarray(normal(1, 4, 6)[0])
    passes(product(lambda b: b), lambda a, b: a * b, a, b, order=2)
    fails(product(jnp.conj), lambda a, b: a * b, a, b, saying="da")
    passes(mixed(jnp), mixed(jnp), a, b, order=3)


def test_forward_mode():
    passes(torch.sin, torch.sin, normal(9), forward_mode=True, order=1)
    passes(jnp.sin, jnp.sin, jnp.asarray(normal(9)), forward_mode=True, order=1)


def test_layouts_and_lazy_conjugates():
    passes(
        torch.exp, torch.exp, normal(6, 9).T.conj(), layouts=["padded", "column_major", "unaligned"]
    )
    passes(torch.conj, lambda z: torch.complex(z.real, -z.imag), normal(6, 9))

    def dense_only(z):
        return z.as_strided(z.shape, (z.shape[1], 1)).exp()

    fails(dense_only, torch.exp, normal(6, 9), layouts=["padded"], order=0)


class Rotary(torch.nn.Module):
    def __init__(self, base=10_000.0):
        super().__init__()
        angles = torch.arange(12.0).outer(base ** -torch.linspace(0, 1, 4))
        self.register_buffer("turns", torch.polar(torch.ones_like(angles), angles), False)

    def forward(self, x):
        pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * self.turns).flatten(-2).type_as(x)


class RealRotary(Rotary):
    def forward(self, x):
        a, b = x.float().unflatten(-1, (-1, 2)).unbind(-1)
        cos, sin = self.turns.real, self.turns.imag
        return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2).type_as(x)


class Spectral(torch.nn.Module):
    def forward(self, x):
        return torch.fft.rfft(x.float())


class Power(torch.nn.Module):
    def __init__(self, slip=0):
        super().__init__()
        self.slip = slip
        self.weight = torch.nn.Parameter(normal(5))

    def forward(self, z):
        return (z * self.weight + self.slip).abs()


def model(rotary, slip=0):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(8, 8), rotary, Spectral(), Power(slip))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_complex_table_of_rotations(dtype):
    x = real(3, 12, 8).to(dtype)
    passes(RealRotary(), Rotary(), x)
    fails(RealRotary(5000.0), Rotary(), x)


def test_layers_that_pass_on_complex_tensors():
    keys = {"reference": model(Rotary()), "inputs": (real(3, 12, 8),)}
    opcheck.check(model(RealRotary()), **keys)
    opcheck.compare(model(RealRotary()), **keys, order=1)
    for wrong, layer in ((model(RealRotary(9000.0)), "1"), (model(Rotary(), 1e-4j), "3")):
        with pytest.raises(opcheck.NotVerified) as error:
            opcheck.compare(wrong, **keys)
        assert error.value.report["first_wrong_layer"] == layer


def test_a_recorded_comparison():
    with opcheck.record():
        z = normal(4, 32)
        got = torch.from_numpy(np.fft.fft(z.numpy()))
        opcheck.assert_close(got, torch.fft.fft(z))
        with pytest.raises(opcheck.NotVerified, match="kernel is wrong"):
            opcheck.assert_close(got * (1 + 1e-5j), torch.fft.fft(z))
        v, z = normal(1, 4, 32)[0], z.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(torch.fft.fft(z), z, v)
        opcheck.assert_close(torch.from_numpy(np.fft.ifft(v.numpy()) * 32), gradient)
        with pytest.raises(opcheck.NotVerified, match="kernel is wrong"):
            opcheck.assert_close(torch.from_numpy(np.fft.fft(v.numpy())), gradient)


def test_a_hunt_varies_the_length_of_a_transform():
    def doubled(x):
        half = torch.fft.rfft(x)
        return torch.cat([half, half[:, 1:-1].flip(-1).conj()], -1)

    keys = {"reference": lambda x: torch.fft.fft(x), "inputs": (real(4, 16),), "trials": 30}
    opcheck.hunt(lambda x: torch.fft.fft(x + 0j), **keys)
    with pytest.raises(opcheck.NotVerified, match="FAIL"):
        opcheck.hunt(doubled, **keys)


@pytest.mark.parametrize("length", [7, 64, 1009])
def test_an_fft_has_an_ffts_error(length):
    def by_matrix(z, angle_dtype):
        steps = torch.arange(length, dtype=angle_dtype)
        angles = -2 * torch.pi / length * steps.outer(steps)
        return (z.cdouble() @ torch.polar(torch.ones_like(angles), angles).cdouble()).cfloat()

    z = normal(3, length)
    passes(torch.fft.fft, torch.fft.fft, z, order=2)
    passes(lambda z: by_matrix(z, torch.float64), torch.fft.fft, z)
    fails(lambda z: by_matrix(z, torch.float32), torch.fft.fft, z)


@pytest.mark.parametrize("length", [16, 17])
def test_the_gradient_of_an_inverse_real_transform(length):
    class Inverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            return torch.fft.irfft(z, length)

        @staticmethod
        def backward(ctx, v):
            return torch.fft.rfft(v) * torch.tensor([1, *[2] * 7, 1]) / length

    is_right = length % 2 == 0
    (passes if is_right else fails)(
        Inverse.apply, lambda z: torch.fft.irfft(z, length), normal(4, 9)
    )


@pytest.mark.parametrize("name", ["fft", "ifft2", "rfft", "rfftn", "irfft", "irfft2", "hfft"])
def test_jax_transforms(name):
    def f(x):
        return getattr(jnp.fft, name)(x)

    x = jnp.asarray(real(3, 6, 10) if name[0] == "r" else normal(3, 6, 10))
    passes(f, f, x, order=2)
    fails(lambda x: f(x) * 1.0001, f, x, order=0)


def test_a_convolution_through_the_fft():
    def direct(u, k):
        return F.conv1d(F.pad(u, (127, 0)), k.flip(-1)[:, None], groups=len(k))

    def by_fft(u, k, n=256):
        return torch.fft.irfft(torch.fft.rfft(u, n) * torch.fft.rfft(k, n), n)[..., :128]

    inputs = real(2, 4, 128), real(4, 128)
    passes(by_fft, direct, *inputs)
    passes(direct, by_fft, *inputs)
    fails(lambda u, k: by_fft(u, k, 254), direct, *inputs)
    fails(lambda u, k: by_fft(u.half().float(), k), direct, *inputs)
