"""Faults of a plug-in that change no result: under a sanitizer, and against a page."""

import shutil
from pathlib import Path

import pytest


def outcomes(opcheck, sizes, flags=""):
    """The reason or failed check of each size, with what the kernel printed."""
    impl = str(opcheck.root / "tests/kernels/unsafe.c")
    case = {"op": "relu", "impl": impl, "flags": flags, "inputs": {"x": ["N"]}, "order": 0}
    cases = opcheck.cases("run", opcheck.spec(case | {"sweep": {"N": sizes}}), code=1)
    return [
        "passed"
        if c["status"] == "passed"
        else f"{c['causes'][0]['text']}\n{c.get('output', '')}".strip()
        for c in cases
    ]


def test_a_read_past_the_end_shows_without_a_sanitizer(opcheck):
    past = "the kernel read 1 element past the end of x"
    assert outcomes(opcheck, [100, 101, 1024]) == ["passed", past, past]


def test_a_kernel_may_rely_on_alignment_and_is_fenced_all_the_same(opcheck):
    past = "the kernel read 20 elements past the end of x"
    assert outcomes(opcheck, [106, 107, 108, 109]) == ["passed"] * 3 + [past]


def test_address_sanitizer_sees_the_guards_and_shows_its_stack(opcheck):
    right, past, before, scratch, heap = outcomes(
        opcheck, [100, 101, 102, 103, 104], "-fsanitize=address -g"
    )
    assert right == "passed"
    assert past.startswith("AddressSanitizer: READ of size 4, 1 element past the end of x [101]")
    assert "2 elements before the start of x" in before
    assert scratch.startswith("AddressSanitizer: ")
    assert heap.startswith("AddressSanitizer: heap-buffer-overflow")
    assert "allocated by" in heap
    for text, line in ((past, 13), (before, 14), (scratch, 15), (heap, 18)):
        assert f"unsafe.c:{line}" in text
        assert len(text.splitlines()) <= 13


def test_undefined_behaviour_fails_the_case(opcheck):
    right, wrong = outcomes(opcheck, [100, 105], "-fsanitize=undefined -g")
    assert right == "passed"
    assert wrong.startswith("UndefinedBehaviorSanitizer: signed integer overflow")
    assert "unsafe.c:23" in wrong


def test_clangs_runtime_is_found(opcheck, plain_build, monkeypatch):
    if not shutil.which("clang") or not list(
        Path("/usr/lib").glob("llvm*/lib/clang/*/lib/*/*asan*")
    ):
        pytest.skip("this needs Clang and its sanitizers")
    monkeypatch.setenv("CC", "clang")
    right, past = outcomes(opcheck, [100, 101], "-fsanitize=address,undefined -g")
    assert right == "passed"
    assert "1 element past the end of x" in past
