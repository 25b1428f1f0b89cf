"""What differs between releases of Python and the frameworks, and the state of a process."""

import os
import signal
import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import pytest
import torch
from verdicts import fails, passes

import opcheck


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(5, 8)


def compiled(function, is_wrong):
    """By a compiler that adds 1 to the results if `is_wrong` says so of its first input."""

    def backend(graph, examples):
        return lambda *given: [each + int(is_wrong(examples[0])) for each in graph(*given)]

    return torch.compile(function, backend=backend, dynamic=False)


def test_the_compiled_code_is_what_runs(x):
    passes(compiled(lambda x: x.cos(), lambda _: False), torch.cos, x)
    fails(compiled(lambda x: x.cos(), lambda _: True), torch.cos, x)


def test_it_runs_also_after_the_limit_on_recompiling(x):
    kernel = compiled(lambda x: x.exp(), lambda x: x.shape == (5, 8))
    for size in range(1, 12):
        kernel(torch.ones(size))
    fails(kernel, torch.exp, x)


def test_a_first_trace_in_a_new_process():
    program = (
        "import torch, opcheck; f = torch.nn.functional.leaky_relu\n"
        "opcheck.check(f, reference=f, inputs=torch.randn(9)); torch.compile(f, backend='eager')"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


def test_jax_loops_and_functions(x):
    def recurrence(factor):
        def function(a):
            def step(state, row):
                return jax.nn.relu(state * a[1]) + jnp.log2(2 + row * row), factor * state

            return jax.lax.scan(step, a[0], a, reverse=True)

        return function

    passes(recurrence(1), recurrence(1), jnp.asarray(x.numpy()))
    fails(recurrence(1.001), recurrence(1), jnp.asarray(x.numpy()))


def test_a_python_without_memfd_create(x, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    passes(torch.sin, torch.sin, x)


@pytest.mark.parametrize(("package", "words"), [(torch, "PyTorch 2.7"), (jax, "JAX 0.6")])
def test_an_older_release_is_refused(x, monkeypatch, package, words):
    x = x if package is torch else jnp.asarray(x.numpy())
    monkeypatch.setattr(package, "__version__", "0.4.35")
    with pytest.raises(opcheck.SpecError, match=f"{words} or later, but this is 0.4.35"):
        opcheck.check(abs, reference=abs, inputs=(x,))


def test_a_failure_where_exit_codes_are_lost(x):
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        passes(torch.sin, torch.sin, x)
        fails(torch.cos, torch.sin, x)
    finally:
        signal.signal(signal.SIGCHLD, before)


def test_checks_on_several_threads_leave_pytorch_as_it_was(x):
    found = []

    def work():
        found.extend(passes(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8), x) for _ in range(3))

    threads = [threading.Thread(target=work) for _ in range(3)]
    for step in threading.Thread.start, threading.Thread.join:
        for each in threads:
            step(each)
    assert len(found) == 9 and torch.backends.mkldnn.enabled


def test_a_conversion_to_fp8_overflows_as_this_pytorch_has_it(x):
    def narrowed(x):
        return (x * 300).to(torch.float8_e4m3fn).float()

    passes(narrowed, narrowed, x, order=0)


def test_shifts_in_place_and_comparisons_with_whole_numbers(x):
    def function(x, bits):
        bits = bits.clone()
        bits <<= 2
        return x * bits + (x * 0 + 256 == 257)

    passes(function, function, x.bfloat16(), torch.arange(8, dtype=torch.int32), order=0)
