"""All that a caller can observe is compared: in each grad mode, and over several calls."""

import collections
import dataclasses
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.utils.checkpoint
from torch import nn
from verdicts import fails, passes


@pytest.fixture
def x():
    torch.manual_seed(5)
    return torch.randn(6, 10)


def test_the_forward_result_in_each_grad_mode(x):
    def wrong_if(condition):
        return lambda a, b: a * b * (1.01 if condition(a, b) else 1)

    for order in 0, 1:
        passes(wrong_if(lambda a, b: False), torch.mul, x, x + 1, order=order)
        kernel = wrong_if(lambda a, b: not torch.is_grad_enabled())
        fails(kernel, torch.mul, x, x + 1, order=order, saying="under no_grad")

    def shifted_if(condition):
        return lambda a, b: a * b + float(condition(a, b))

    fails(shifted_if(lambda a, b: a.requires_grad), torch.mul, x, x + 1, saying="require")
    only_b = shifted_if(lambda a, b: b.requires_grad and not a.requires_grad)
    fails(only_b, torch.mul, x, x + 1, saying="only")


def test_the_forward_rule_of_a_custom_vjp(x):
    def kernel(shift):
        f = jax.custom_vjp(jnp.sin)
        f.defvjp(lambda a: (jnp.sin(a) + shift, a), lambda a, v: (v * jnp.cos(a),))
        return f

    passes(kernel(0), jnp.sin, jnp.asarray(x.numpy()))
    fails(kernel(1), jnp.sin, jnp.asarray(x.numpy()))


def test_an_update_in_place_whose_tensor_is_returned(x):
    def reference(total, step):
        return total.add_(step)

    passes(lambda total, step: total.copy_(total + step), reference, x, x * 2, order=0)
    fails(lambda total, step: total + step, reference, x, x * 2, order=0, saying="in place")


class Average(nn.Module):
    def __init__(self, share, rebinds):
        super().__init__()
        self.share, self.rebinds = share, rebinds
        self.register_buffer("seen", torch.zeros(10))

    def forward(self, x):
        new = self.seen.lerp(x.detach().amax(0), self.share)
        self.seen = new if self.rebinds else self.seen.copy_(new)
        return 2 * x


@pytest.mark.parametrize("ours", [False, True])
@pytest.mark.parametrize("theirs", [False, True])
def test_state_that_is_updated_or_rebound(x, ours, theirs):
    kernel, reference = Average(0.25, theirs), Average(0.25, ours)
    passes(kernel, reference, x)
    assert not kernel.seen.any() and not reference.seen.any()
    fails(Average(0.75, theirs), reference, x, saying="seen_after")


class Warmup(nn.Module):
    def __init__(self, stride, name="step"):
        super().__init__()
        self.stride, self.name = stride, name
        setattr(self, name, 0)

    def forward(self, x):
        step = getattr(self, self.name)
        setattr(self, self.name, step + self.stride)
        return x * (step + 1)


@pytest.mark.parametrize("name", ["step", "count"])
def test_a_counter_shows_in_later_calls(x, name):
    reference = Warmup(1)
    passes(Warmup(1, name), reference, x)
    fails(Warmup(0, name), reference, x)
    assert reference.step == 0


class Cached(nn.Linear):
    def __init__(self, is_refreshed):
        super().__init__(10, 4, bias=False)
        self.is_refreshed, self.version, self.packed = is_refreshed, None, None

    def forward(self, x):
        if self.packed is None or (self.is_refreshed and self.version != self.weight._version):
            self.packed, self.version = self.weight.detach().T.clone(), self.weight._version
        return x @ self.packed


def test_a_cache_of_weights_must_follow_them(x):
    reference = nn.Linear(10, 4, bias=False)
    passes(Cached(True), reference, x, order=0)
    fails(Cached(False), reference, x, order=0)


def test_a_kernel_that_remembers_what_it_should_not(x):
    class Leaky(nn.Module):
        def __init__(self):
            super().__init__()
            self.last = 0

        def forward(self, x):
            result, self.last = x + self.last, x.detach() / 8
            return result

    kernel = Leaky()
    fails(kernel, lambda x: x + 0, x)
    assert kernel.last == 0


class History:
    def __init__(self):
        self.layers, self.length = [torch.ones(2, 10)], 2

    def append(self, keys):
        self.layers[0] = torch.cat([self.layers[0], keys.detach()])
        self.length += len(keys)


def attend(x, history):
    history.append(x)
    return x @ history.layers[0].T


def test_a_cache_object_among_the_arguments(x):
    def forgets(x, history):
        return x @ torch.cat([history.layers[0], x.detach()]).T

    def miscounts(x, history):
        result = attend(x, history)
        history.length -= 1
        return result

    history = History()
    first = history.layers[0]
    passes(lambda x, history: attend(x, history), attend, x, history)
    fails(forgets, attend, x, history)
    fails(miscounts, attend, x, history, saying="history_length_after")
    fails(attend, forgets, x, history, saying="history.l")
    assert history.length == 2 and history.layers[0] is first and bool((first == 1).all())


def test_a_cache_object_among_the_results(x):
    def prefill(factor):
        def function(x):
            history = History()
            history.append(x * factor)
            return x + 1, history

        return function

    passes(prefill(1), prefill(1), x)
    fails(prefill(2), prefill(1), x, saying="layers_0")


@dataclasses.dataclass
class Summary:
    rows: int
    peak: float
    is_positive: bool


@pytest.mark.parametrize("change", [{"rows": 5}, {"peak": 0.0}, {"is_positive": True}])
def test_python_numbers(x, change):
    def reference(x):
        return -x, Summary(len(x), 2 * x.abs().max().item(), False)

    def wrong(x):
        return -x, dataclasses.replace(reference(x)[1], **change)

    passes(lambda x: (-x, Summary(6, float(2 * x.detach().abs().amax()), False)), reference, x)
    fails(wrong, reference, x)


def test_whether_a_result_carries_a_gradient(x):
    def reference(x):
        return x.tanh(), x.detach().mean(0)

    passes(lambda x: (x.tanh(), x.mean(0).detach()), reference, x)
    fails(lambda x: (x.tanh(), x.mean(0)), reference, x, saying="carries a gradient")
    fails(reference, lambda x: (x.tanh(), x.mean(0)), x)


def test_a_result_that_is_kept_wide(x):
    def reference(x):
        return 2 * x, x.float().logsumexp(1)

    passes(reference, reference, x.bfloat16())
    fails(lambda x: (2 * x, x.logsumexp(1)), reference, x.bfloat16(), saying="f32")


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_reentrant_checkpointing(x):
    def checkpointed(function):
        return lambda x: torch.utils.checkpoint.checkpoint(function, x, use_reentrant=True)

    passes(checkpointed(torch.sin), torch.sin, x)
    fails(checkpointed(lambda x: x.sin().detach() + x - x.detach()), torch.sin, x)


def test_an_empty_cache_gets_a_second_call(x):
    def decode(is_right):
        def function(x, cache):
            at = cache.used * is_right
            cache.rows[at : at + len(x)] = x.detach()
            cache.used += len(x)
            return x @ cache.rows.T

        return function

    for room in 20, 6:
        passes(decode(True), decode(True), x, SimpleNamespace(rows=torch.zeros(room, 10), used=0))
    fails(decode(False), decode(True), x, SimpleNamespace(rows=torch.zeros(20, 10), used=0))


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: np.arange(3), lambda held: held.__iadd__(1)),
        (lambda: collections.deque([1, 2, 3]), collections.deque.popleft),
        (lambda: {4, 5}, lambda held: held.add(len(held) * 7)),
        (lambda: list(range(12_000)), list.pop),
    ],
)
def test_other_data_in_a_cache(x, make, change):
    def reference(x, cache):
        change(cache.held)
        return -x

    cache = SimpleNamespace(held=make())
    passes(reference, reference, x, cache)
    fails(lambda x, cache: -x, reference, x, cache)
    assert sorted(cache.held) == sorted(make())


@pytest.mark.parametrize(
    "wrap",
    [
        lambda y: torch.distributions.Normal(y, 1.0),
        lambda y: collections.deque([y]),
        lambda y: SimpleNamespace(kind=str(y.shape), lengths=np.array(y.shape)),
    ],
)
def test_other_objects_among_the_results(x, wrap):
    passes(lambda x: (x + 1, wrap(x * 2)), lambda x: (x + 1, wrap(2 * x)), x)
    fails(lambda x: (x + 1, wrap(x.T)), lambda x: (x + 1, wrap(2 * x)), x)


def test_the_structure_of_the_results(x):
    passes(lambda x: (x + 1, -x), lambda x: {"up": x + 1, "flipped": -x}, x)
    fails(lambda x: {"up": x + 1, "down": -x}, lambda x: {"up": x + 1, "flipped": -x}, x)
    fails(lambda x: (x + 1, -x, None), lambda x: (x + 1, None, -x), x)


def test_an_update_through_data(x):
    def reference(weight, step):
        weight.data = weight.data - step
        return step * 2

    passes(lambda w, step: (w.data.sub_(step), step * 2)[1], reference, x, x + 1, order=0)
    fails(lambda w, step: step * 2, reference, x, x + 1, order=0)


def test_state_in_a_string(x):
    class Phases(nn.Module):
        def __init__(self, then):
            super().__init__()
            self.phase, self.then = "first", then

        def forward(self, x):
            factor, self.phase = len(self.phase), self.then
            return x * factor

    passes(Phases("second"), Phases("second"), x)
    fails(Phases("first"), Phases("second"), x)


def test_a_counter_in_a_buffer(x):
    passes(nn.BatchNorm1d(10, momentum=None), nn.BatchNorm1d(10, momentum=None), x)
    fails(nn.BatchNorm1d(10, momentum=1.0), nn.BatchNorm1d(10, momentum=None), x)


def test_a_loss_that_is_kept_on_the_module(x):
    class Router(nn.Module):
        def __init__(self, is_trained):
            super().__init__()
            self.is_trained = is_trained

        def forward(self, x):
            self.balance = (x if self.is_trained else x.detach()).softmax(1).mean(0)
            return x.tanh()

    passes(Router(True), Router(True), x)
    fails(Router(False), Router(True), x, saying="dx")


def test_a_scratch_buffer_is_left_as_it_was(x):
    kernel = nn.Module()
    kernel.register_buffer("scratch", torch.zeros(6, 10))
    kernel.forward = lambda x: kernel.scratch.copy_(-x).clone()
    passes(kernel, torch.neg, x, order=0)
    assert not kernel.scratch.requires_grad and not kernel.scratch.any()
