"""pytest --opcheck on other projects' tests, in Triton's interpreter. Prints Markdown tables.

    suites.py liger CHECKOUT    the verdicts, and the time beside that of a run without opcheck
    suites.py slips CHECKOUT    faults planted in a copy of Liger's kernels
    suites.py fla CHECKOUT      the verdicts on flash-linear-attention

It is also the pytest plug-in that chooses a few small parameter sets of each test.
"""

import collections
import contextlib
import json
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from opcheck.triton_patches.interpreter import patched_interpreter

LIGER = """attn_res cross_entropy dyt embedding fused_add_rms_norm fused_linear_cross_entropy
    fused_linear_jsd fused_moe fused_neighborhood_attention geglu group_norm grpo_loss jsd kl_div
    layer_norm llama4_rope mhc mlp modulated_rms_norm multi_token_attention poly_norm qwen2vl_mrope
    relu_squared rms_norm rope softmax sparsemax swiglu tiled_mlp"""
FLA_OPS = (
    "attn based delta forgetting_attn gdn gla hgrn linear_attn retention simple_gla solve_tril"
)

IN_F16 = ".to(tl.float16).to(tl.float32)"
# By kernel: what each fault is, and the text that it replaces.
SLIPS = {
    "rms_norm": [
        ("no eps", "mean_square + eps", "mean_square"),
        ("n - 1 for n", "axis=0) / n_cols", "axis=0) / (n_cols - 1)"),
        ("statistic in f16", "rsqrt(mean_square + eps)", "rsqrt(mean_square + eps)" + IN_F16),
        ("n - 1 in the gradient", "(1 / n_cols)", "(1 / (n_cols - 1))"),
    ],
    "fused_add_rms_norm": [
        ("eps ten times too large", "mean_square + eps", "mean_square + 10 * eps"),
        (
            "eps outside the root",
            "rsqrt(mean_square + eps)",
            "1 / (tl.sqrt(mean_square) + 10 * eps)",
        ),
        ("n - 1 in the gradient", "(1.0 / n_cols)", "(1.0 / (n_cols - 1))"),
        ("sum in f16", "tl.sum(m * X_row, axis=0)", "tl.sum(m * X_row, axis=0)" + IN_F16),
    ],
    "layer_norm": [
        ("no eps", "var + eps.to(tl.float32)", "var"),
        ("eps twice", "var + eps.to", "var + 2 * eps.to"),
        ("mean in f16", "(X_f32, axis=0) / n_cols", f"(X_f32, axis=0){IN_F16} / n_cols"),
        ("unbiased variance", "masked, axis=0) / n_cols", "masked, axis=0) / (n_cols - 1)"),
    ],
    "swiglu": [
        ("sigmoid in f16", "tl.sigmoid(a_row)", "tl.sigmoid(a_row)" + IN_F16),
        ("a term of the gradient lost", "(1 - sig_a) + sig_a)", "(1 - sig_a))"),
        ("gate 0.1% too steep", "tl.sigmoid(a_row)", "tl.sigmoid(1.001 * a_row)"),
        ("gate for its activation", "dc_row * silu_a", "dc_row * a_row"),
    ],
    "geglu": [
        ("a constant of four digits", "0.7978845608028654", "0.7979"),
        ("a mistyped constant", "0.044715", "0.04715"),
        ("2 for 3 in the gradient", "3 * 0.044715", "2 * 0.044715"),
        ("tanh in f16", "tanh(tanh_arg)", "tanh(tanh_arg)" + IN_F16),
    ],
    "softmax": [
        ("eps in the divisor", "d = tl.sum(e, axis=0)", "d = tl.sum(e, axis=0) + 1e-4"),
        ("padding of 0", 'other=-float("inf")', "other=0.0"),
        ("exp in f16", "tl.exp(x - m)", "tl.exp(x - m)" + IN_F16),
        ("sum of the gradient in f16", "(dy * y, axis=0)", "(dy * y, axis=0)" + IN_F16),
    ],
    "group_norm": [
        ("no eps", "variance + eps.to(tl.float32)", "variance"),
        ("eps ten times too large", "variance + eps.to", "variance + 10 * eps.to"),
        ("sum in f16", "tl.sum(X * X)", "tl.sum(X * X)" + IN_F16),
        ("bias gradient in f16", "tl.sum(UPSTREAM_grad)", "tl.sum(UPSTREAM_grad)" + IN_F16),
    ],
    "relu_squared": [
        ("a small leak", "tl.maximum(x_row, 0)", "tl.maximum(x_row, 1e-3 * x_row)"),
        ("result in f16", "relu_x * relu_x", "(relu_x * relu_x)" + IN_F16),
        ("no factor 2", "dy_row * 2 * ", "dy_row * "),
        ("a floor above 0", "tl.maximum(x_row, 0)", "tl.maximum(x_row, 1e-6)"),
    ],
}


def whole_numbers(thing):
    if isinstance(thing, list | tuple):
        return [x for each in thing for x in whole_numbers(each)]
    return [thing] if type(thing) is int and thing > 1 else []


def pytest_configure(config):
    """flash-linear-attention names the device "cuda" where it finds none."""
    if not (config.rootpath / "fla").is_dir():
        return
    import fla.utils  # noqa: F401
    import torch

    for module in [
        x for name, x in sys.modules.items() if name.startswith("fla.") or "conftest" in name
    ]:
        for name, value in ("device", "cpu"), ("device_torch_lib", torch.cpu):
            if vars(module).get(name) in ("cuda", torch.cuda):
                setattr(module, name, value)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A run without opcheck gets the same interpreter, which is quicker with the patches."""
    with contextlib.nullcontext() if item.config.option.opcheck_json else patched_interpreter():
        return (yield)


def pytest_collection_modifyitems(items):
    most, count = map(int, os.environ["OPCHECK_SAMPLE"].split())
    small = collections.defaultdict(list)
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        sizes = whole_numbers([x for name, x in parameters.items() if "ignore" not in name])
        is_skipped = any(each.args[:1] == (True,) for each in item.iter_markers("skipif"))
        if math.prod(sizes) <= most and not is_skipped:
            small[item.nodeid.partition("[")[0]].append(item)
    chosen = {
        x for all in small.values() for x in random.Random(0).sample(all, min(len(all), count))
    }
    items[:] = [each for each in items if each in chosen]


def run(folder, files, sample, words, audits=True):
    """Gives the report's cases, and the seconds of each test that passed."""
    paths = [folder, folder / "src", Path(__file__).parent, os.environ.get("PYTHONPATH", "")]
    settings = {"PYTHONPATH": ":".join(map(str, paths)), "OPCHECK_SAMPLE": sample}
    with tempfile.TemporaryDirectory() as work:
        words = ["-p", "suites", "-p", "opcheck.pytest_plugin", "-o", "addopts=", *words]
        words += [f"--junitxml={work}/tests.xml", *[f"--opcheck-json={work}/r.json"] * audits]
        subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "--tb=line", "-W", "ignore", *words, *files],
            cwd=folder,
            env=os.environ | settings | {"TRITON_INTERPRET": "1"},
            stdout=sys.stderr,
        )
        passed = {
            f"{x.get('classname').replace('.', '/')}.py::{x.get('name')}": float(x.get("time"))
            for x in ElementTree.parse(f"{work}/tests.xml").iter("testcase")
            if len(x) == 0
        }
        return json.loads(Path(work, "r.json").read_text())["cases"] if audits else [], passed


def show_verdicts(cases):
    counts = collections.Counter(each["status"] for each in cases)
    audits = [each["audit"] for each in cases]
    excess = statistics.median(
        x["accepted"] / x["needed"] for x in audits if x.get("needed") and "accepted" in x
    )
    print(
        "| Comparisons | No reference | Right | Wrong | No verdict | Median excess | Zeros pass |"
    )
    figures = [len(cases), *(counts[x] for x in ("skipped", "passed", "failed", "inconclusive"))]
    figures += [round(excess), sum("accepts_zeros" in each for each in audits)]
    for line, count in collections.Counter(
        f"{x['audit']['place']}: {x['reason']}"
        for x in cases
        if "both sides" not in x["reason"] and x["status"] != "passed"
    ).items():
        print(count, line, file=sys.stderr)
    print("|---" * 7 + f"|\n| {' | '.join(map(str, figures))} |")


def liger_files(names):
    return [f"test/transformers/test_{name}.py" for name in names]


def liger(folder):
    how = folder, liger_files(LIGER.split()), "300000 4", ["-n", "2", "-k", "not dtensor"]
    (cases, audited), (_, plain) = run(*how), run(*how, audits=False)
    show_verdicts(cases)
    both = audited.keys() & plain.keys()
    count = sum(each["id"].rpartition("#")[0] in both for each in cases)
    ours, theirs = (sum(times[x] for x in both) for times in (audited, plain))
    print(f"\n{len(both)} tests with {count} comparisons: {ours:.0f} s, and {theirs:.0f} s alone")
    print(f"Passed only without opcheck: {sorted(plain.keys() - audited.keys())}")
    print(f"Passed only with it: {len(audited.keys() - plain.keys())}")


def slips(folder):
    """Each run has one fault in each kernel. Only tests that the right kernels pass count."""
    slow = "dtensor or functional or (group_norm and (4096 or 2163 or 8192))"
    how = liger_files(SLIPS), "600000000 6", ["-n", "2", "-k", f"not ({slow})"]
    cases, sound = run(folder, *how)
    assert not any(each["status"] == "failed" for each in cases)
    print("| Kernel | Fault | The suite alone | With opcheck |\n|---|---|---|---|")
    totals = collections.Counter()
    for turn in range(4):
        with tempfile.TemporaryDirectory() as work:
            for part in "src", "test":
                shutil.copytree(folder / part, Path(work, part))
            for name, faults in SLIPS.items():
                file, (_, old, new) = Path(work, f"src/liger_kernel/ops/{name}.py"), faults[turn]
                assert old in file.read_text(), (name, old)
                file.write_text(file.read_text().replace(old, new))
            cases, passed = run(Path(work), *how)
        for name, faults in SLIPS.items():
            (file,) = liger_files([name])
            alone = any(x.startswith(file) and x not in passed for x in sound)
            ours = alone or any(x["id"].startswith(file) and x["status"] == "failed" for x in cases)
            totals.update(alone=alone, ours=ours, all=1)
            print(f"| {name} | {faults[turn][0]} | {alone} | {ours} |", flush=True)
    print(f"| Caught, of {totals['all']} | | {totals['alone']} | {totals['ours']} |")


def fla(folder):
    words = ["-n", "2", "-k", "not varlen and not decoding"]
    modules = run(folder, ["tests/modules"], "600000 2", words)[0]
    files = [f"tests/ops/test_{name}.py" for name in FLA_OPS.split()]
    show_verdicts(modules + run(folder, files, "100000 1", words)[0])


if __name__ == "__main__":
    {x.__name__: x for x in (liger, slips, fla)}[sys.argv[1]](Path(sys.argv[2]).resolve())
