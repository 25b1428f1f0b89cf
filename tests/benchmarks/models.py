"""opcheck.compare on pretrained models. Prints Markdown tables.

Arguments choose among the parts: sound, slips and smallest, which are the default, and backward.
"""

import contextlib
import os
import random
import sys
import time
from unittest import mock

import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from pretrained import MODELS, SMOLLM, TEXT, load, report_of, tokens
from torch import nn

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def show(title, model, reference, inputs, **keywords):
    start = time.perf_counter()
    report = report_of(model, reference=reference, inputs=inputs, **keywords)
    checks = [check for layer in report["cases"] for check in layer["checks"]]
    # A rough check has passed a tighter budget than its own.
    used = max((x["worst_ratio"] or 0 for x in checks if not x.get("rough")), default=0)
    verdict = "does not pass" if "text" in report else "passes"
    seconds = time.perf_counter() - start
    print(f"| {title} | {verdict} | {len(checks)} | {used:.0%} | {seconds:.0f} s |", flush=True)
    if "text" in report:
        print(report["text"], file=sys.stderr)


def with_liger(dtype):
    with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
        from liger_kernel.transformers import LigerRMSNorm, LigerSwiGLUMLP

    model = load("SmolLM2", dtype, "sdpa")
    for layer in model.model.layers:
        for name in "input_layernorm", "post_attention_layernorm", "mlp":
            new = LigerSwiGLUMLP(model.config) if name == "mlp" else LigerRMSNorm(576, 1e-5)
            new.load_state_dict(getattr(layer, name).state_dict(), assign=True)
            setattr(layer, name, new)
    return model


def decoding(model):
    def decode(ids):
        cache = hf.DynamicCache()
        parts = ids[:, :-4], *ids[:, -4:].split(1, 1)
        return torch.cat([model(each, past_key_values=cache).logits for each in parts], 1)

    return decode


def sound():
    print("| Model | Verdict | Tensors | Most of a budget used | Time |\n|---|---|---|---|---|")
    for title, (_, _, make_input) in MODELS.items():
        reference, inputs = load(title), (make_input(),)
        for name, dtype in DTYPES.items():
            model = load(title, dtype, "sdpa")
            if title == "ResNet-50":
                model = model.to(memory_format=torch.channels_last)
            show(f"{title}, {name}", model, reference, inputs)
    reference, ids = load("SmolLM2"), tokens(SMOLLM, 32)
    for name, dtype in DTYPES.items():
        show(f"SmolLM2 with Liger, {name}", with_liger(dtype), reference, (ids,))
        model = decoding(load("SmolLM2", dtype, "sdpa"))
        show(f"SmolLM2 decoding, {name}", model, lambda x: reference(x).logits, (ids,))
    reference, inputs = load("distilgpt2"), (MODELS["distilgpt2"][2](),)
    for name, dtype in DTYPES.items():
        model = torch.compile(load("distilgpt2", dtype, "sdpa"))
        show(f"distilgpt2 compiled, {name}", model, reference, inputs)
    name = "sentence-transformers/all-MiniLM-L6-v2"
    sentences = TEXT.split(". ")[:3]
    inputs = hf.AutoTokenizer.from_pretrained(name)(sentences, padding=True, return_tensors="pt")
    file = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    show("MiniLM's ONNX file", file, hf.AutoModel.from_pretrained(name), inputs)


def backward():
    print("| Model | Verdict | Tensors | Most of a budget used | Time |\n|---|---|---|---|---|")
    for title, (_, _, make_input) in MODELS.items():
        model = load(title, torch.float32, "sdpa")
        show(f"{title}, f32", model, load(title), (make_input(),), order=1)


@contextlib.contextmanager
def on_result(module, change):
    with module.register_forward_hook(lambda _, arguments, y: change(y, *arguments)):
        yield


def on_weight(module, change):
    return mock.patch.object(module, "weight", nn.Parameter(change(module.weight.detach())))


def with_last_zeroed(x):
    return torch.cat([x[..., :-1], torch.zeros_like(x[..., -1:])], -1)


def on_rotation(module, change):
    def hook(_, arguments, keywords):
        return arguments, keywords | {
            "position_embeddings": change(*keywords["position_embeddings"])
        }

    return module.register_forward_pre_hook(hook, with_kwargs=True)


def truncated(y):
    return (y.float().view(torch.int32) & -(2**17)).view(torch.float32).to(y.dtype)


def of_attention(m):
    return mock.patch.object(m, "scaling", m.scaling * 1.1)


F = nn.functional
# Each slip's module in a layer of SmolLM2, and what plants it there.
SLIPS = {
    "no attention scale": ("self_attn", lambda m: mock.patch.object(m, "scaling", 1.0)),
    "attention scale 10% too large": ("self_attn", of_attention),
    "no causal mask": ("self_attn", lambda m: mock.patch.object(m, "is_causal", False)),
    "rotation the other way": ("self_attn", lambda m: on_rotation(m, lambda c, s: (c, -s))),
    "last position repeated": (
        "self_attn",
        lambda m: on_rotation(
            m, lambda *x: tuple(torch.cat([y[:, :-1], y[:, -2:-1]], 1) for y in x)
        ),
    ),
    "eps of 1e-6": ("input_layernorm", lambda m: mock.patch.object(m, "variance_epsilon", 1e-6)),
    "1 + weight in a norm": (
        "post_attention_layernorm",
        lambda m: on_result(m, lambda y, x: y + F.rms_norm(x, x.shape[-1:], eps=1e-5)),
    ),
    "a norm that subtracts the mean": (
        "input_layernorm",
        lambda m: on_result(m, lambda _, x: F.layer_norm(x, x.shape[-1:], m.weight)),
    ),
    "GELU for SiLU": ("mlp.act_fn", lambda m: on_result(m, lambda _, x: F.gelu(x))),
    "last term of a product lost": (
        "mlp.down_proj",
        lambda m: on_result(m, lambda _, x: F.linear(with_last_zeroed(x), m.weight)),
    ),
    "last column not written": (
        "self_attn.v_proj",
        lambda m: on_result(m, lambda y, _: with_last_zeroed(y)),
    ),
    "result 2% too large": ("mlp.up_proj", lambda m: on_result(m, lambda y, _: y * 1.02)),
    "result cut to 6 bits": ("mlp.gate_proj", lambda m: on_result(m, lambda y, _: truncated(y))),
    "weight transposed": ("self_attn.o_proj", lambda m: on_weight(m, lambda w: w.T.contiguous())),
    "weight rounded to fp8": (
        "self_attn.q_proj",
        lambda m: on_weight(m, lambda w: w.to(torch.float8_e4m3fn).to(w.dtype)),
    ),
}


def outputs_of(model, ids):
    """Of each module, in the order of their making."""
    found = {}

    def keep(path, y):
        found[path] = (y[0] if isinstance(y, tuple | dict) else y).double()

    with contextlib.ExitStack() as stack, torch.no_grad():
        for path, module in model.named_modules():
            stack.enter_context(
                module.register_forward_hook(lambda _, __, y, path=path: keep(path, y))
            )
        model(ids)
    return found


def first_to_fail(ours, theirs, holds):
    return next((path for path, x in ours.items() if not holds(x, theirs[path])), None)


def hidden_states(dtype, attention):
    return hf.AutoModel.from_pretrained(
        SMOLLM, dtype=dtype, attn_implementation=attention, use_cache=False
    )


def slips():
    """A flat tolerance and a cosine count if they first fail anywhere in the right layer."""
    ids, reference = tokens(SMOLLM, 16), hidden_states(torch.float32, "eager")
    exact = outputs_of(reference, ids)
    for name, dtype in DTYPES.items():
        model, draws = hidden_states(dtype, "sdpa"), random.Random(0)
        sound_run = outputs_of(model, ids)
        # The tightest power of ten that the sound model meets.
        flat = next(
            tolerance
            for tolerance in (10.0**k for k in range(-7, 4))
            if all(torch.allclose(x, exact[k], tolerance, tolerance) for k, x in sound_run.items())
        )
        baselines = (
            lambda a, b, flat=flat: torch.allclose(a, b, flat, flat),
            lambda a, b: F.cosine_similarity(a.flatten(), b.flatten(), 0) >= 0.99,
        )
        print(f"\n| Slip, {name} | Layer | opcheck | atol = rtol = {flat:g} | Cosine of 0.99 |")
        print("|---|---|---|---|---|")
        totals = [0, 0, 0]
        for title, (part, plant) in [*SLIPS.items()] * 3:
            layer = f"layers.{draws.randrange(len(model.layers))}"
            with plant(model.get_submodule(f"{layer}.{part}")):
                report = report_of(model, reference=reference, inputs=(ids,))
                ours = outputs_of(model, ids)
            others = [first_to_fail(ours, exact, each) for each in baselines]
            found = [
                report["first_wrong_layer"] == f"{layer}.{part}"
                and report["summary"]["failed"] == 1
            ]
            found += [f"{each}.".startswith(f"{layer}.") for each in others]
            totals = [a + b for a, b in zip(totals, found, strict=True)]
            names = [report["first_wrong_layer"], *others]
            cells = [
                "yes" if is_found else x or "no" for is_found, x in zip(found, names, strict=True)
            ]
            print(f"| {title} | {layer} | {' | '.join(cells)} |", flush=True)
        print(f"| Located, of {3 * len(SLIPS)} | | {' | '.join(map(str, totals))} |")


def smallest():
    """The factor is applied before the result is rounded. Each step halves its excess over 1."""
    ids, reference = tokens(SMOLLM, 16), hidden_states(torch.float32, "eager")
    print(
        "| Smallest relative fault found in mlp.up_proj | First layer | Last layer |\n|---|---|---|"
    )
    for name, dtype in DTYPES.items():
        model, found = hidden_states(dtype, "sdpa"), {}
        paths = [f"layers.{i}.mlp.up_proj" for i in (0, len(model.layers) - 1)]
        fault = 2.0**-6 if name == "bf16" else 2.0**-17
        while True:
            with contextlib.ExitStack() as stack:
                for module in map(model.get_submodule, paths):

                    def scaled(_, x, weight=module.weight, factor=1 + fault):
                        return (F.linear(x.float(), weight.float()).double() * factor).to(x.dtype)

                    stack.enter_context(on_result(module, scaled))
                report = report_of(model, reference=reference, inputs=(ids,))
            wrong = [each["name"] for each in report["cases"] if each["status"] == "failed"]
            if not wrong:
                break
            found |= dict.fromkeys(wrong, fault)
            fault /= 2
        print(f"| {name} | {' | '.join(f'{found[path]:.2g}' for path in paths)} |", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["sound", "slips", "smallest"]:
        {x.__name__: x for x in (sound, backward, slips, smallest)}[part]()
