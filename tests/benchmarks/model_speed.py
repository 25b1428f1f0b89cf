"""The time and the memory that opcheck.compare takes. Prints Markdown tables."""

import copy
import ctypes
import os
import threading
from functools import partial

import torch
import transformers as hf
from benchmark import best, resident, row
from pretrained import SMOLLM, load, tokens

import opcheck


def extra_memory(work):
    """The most that this process and its children hold beyond what they held before, in GB."""
    ctypes.CDLL(None).malloc_trim(0)
    sizes, done = [resident(os.getpid())], threading.Event()

    def watch():
        while not done.wait(0.01):
            sizes.append(resident(os.getpid()))

    watcher = threading.Thread(target=watch)
    watcher.start()
    work()
    done.set()
    watcher.join()
    return (max(sizes) - sizes[0]) / 1e9


def comparison(model, reference, ids):
    """Each is called once beforehand, since its weights are not resident until they are read."""
    with torch.no_grad():
        model(ids), reference(ids)
    return partial(opcheck.compare, model, reference=reference, inputs=(ids,))


def whole_model():
    reference, ids = load("SmolLM2"), tokens(SMOLLM, 128)
    exact = torch.no_grad()(partial(load("SmolLM2", torch.float64), ids))
    print("| Work | opcheck | PyTorch's fp64 forward pass | Ratio |\n|---|---|---|---|")
    for name, dtype in ("f32", torch.float32), ("bf16", torch.bfloat16):
        work = comparison(load("SmolLM2", dtype, "sdpa"), reference, ids)
        memory = extra_memory(work)
        ours, theirs = best(work, exact)
        row(
            f"SmolLM2-135M on 128 tokens, {name}",
            f"{ours:.1f} s, {memory:.2f} GB beyond the two models",
            f"{theirs:.2f} s",
            f"{ours / theirs:.1f} times as long",
        )


def recorded_size(model, ids):
    """Of the distinct tensors that the modules take and return, in GB."""
    seen = {}

    def note(_, arguments, result):
        seen.update({id(x): x for x in (*arguments, result) if torch.is_tensor(x)})

    with torch.no_grad(), torch.nn.modules.module.register_module_forward_hook(note):
        model(ids)
    return sum(x.nbytes for x in seen.values()) / 1e9


def depth():
    ids, works, sizes = tokens(SMOLLM, 128), [], []
    for layers in 6, 60:
        config = hf.AutoConfig.from_pretrained(SMOLLM, num_hidden_layers=layers, use_cache=False)
        reference = hf.AutoModel.from_config(config, dtype=torch.float32).eval()
        works.append(comparison(copy.deepcopy(reference), reference, ids))
        sizes.append(recorded_size(reference, ids))
    print(
        "\n| Layers | Time | Memory beyond the two models | Recorded tensors |\n|---|---|---|---|"
    )
    memories = [extra_memory(work) for work in works]
    for layers, time, memory, size in zip((6, 60), best(*works), memories, sizes, strict=True):
        row(str(layers), f"{time:.1f} s", f"{memory:.2f} GB", f"{size:.2f} GB")


if __name__ == "__main__":
    whole_model()
    depth()
