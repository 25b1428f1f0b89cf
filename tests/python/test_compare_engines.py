"""opcheck.compare and opcheck compare on dumps and ONNX files."""

import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import save_file
from small_models import (
    IDS,
    Blocks,
    X,
    agrees,
    changed,
    dump_of,
    has_no_verdict,
    hooked,
    is_wrong_in,
    llama,
    outcome,
    wrong_layers,
)
from torch import nn

import opcheck
from opcheck.program import program_path

both_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
LAYERS = r"embed_tokens|layers\.\d+$|^model.norm|lm_head"


def disguised(dump):
    """In f32, under names that say nothing, and partly in other shapes and orders."""
    draws = random.Random(0)
    forms = [lambda x: x, lambda x: x[0], lambda x: x.mT, lambda x: x.flatten()]
    return {
        f"node_{draws.getrandbits(40):x}": draws.choice(forms)(x).float().contiguous()
        for x in dump.values()
    }


def saved(dump, path):
    if path.suffix == ".safetensors":
        save_file(dump, path)
    elif path.suffix == ".npz":
        np.savez_compressed(path, **{name: x.numpy() for name, x in dump.items()})
    else:
        path.mkdir()
        for name, x in dump.items():
            np.save(path / f"{name}.npy", x.numpy())
    return path


@pytest.mark.parametrize("name", ["a.safetensors", "a.npz", "a folder"])
def test_each_kind_of_file(name, tmp_path):
    reference = llama()
    wrong = changed(reference, "model.layers.1.post_attention_layernorm", variance_epsilon=0.01)
    right = saved(disguised(dump_of(reference, IDS)), tmp_path / name)
    assert len(agrees(right, reference, IDS)["cases"]) > 30
    other = saved(disguised(dump_of(wrong, IDS)), tmp_path / f"other {name}")
    layer = "model.layers.1.post_attention_layernorm"
    is_wrong_in(layer, str(other), reference, IDS, saying="eps is 0.01")


@both_dtypes
@pytest.mark.parametrize("only", ["", LAYERS], ids=["modules", "layers"])
@pytest.mark.parametrize("disguise", [dict, disguised])
@pytest.mark.parametrize("scale", [0.3, 8])
def test_a_small_and_a_gross_fault_are_traced(dtype, only, disguise, scale):
    reference, model = llama(5), llama(5, "sdpa").to(dtype)
    report = agrees(disguise(dump_of(model, IDS, only=only)), reference, IDS)
    assert report["cases"][0]["dtype"] == ("f32" if dtype == torch.float32 else "bf16")
    wrong = changed(model, "model.layers.2.self_attn", scaling=scale)
    layer = "model.layers.2.self_attn"
    report, text = outcome(disguise(dump_of(wrong, IDS, only=only)), reference, (IDS,), {})
    assert report["first_wrong_layer"] in (layer, *["model.layers.2"] * bool(only)), text
    assert wrong_layers(report) == [report["first_wrong_layer"]], text


@pytest.mark.parametrize("garbage", [torch.randn_like, lambda y: y * torch.nan])
def test_if_matches_stop_for_good_the_fault_lies_after_the_last(garbage):
    reference = llama(4)
    dump = dump_of(hooked(reference, "model.layers.2", garbage), IDS, only=LAYERS)
    numbered = {f"t{i}": x for i, x in enumerate(dump.values())}
    is_wrong_in("model.layers.2", numbered, reference, IDS)


def test_tensors_that_match_nothing_are_listed():
    reference = llama()
    dump = dump_of(reference, IDS)
    dump |= {"scratch": torch.randn(1, 16, 64), "tokens": IDS, "text": np.array(["a"])}
    report = agrees(dump, reference, IDS)
    assert sorted(report["model"]["unmatched"]) == ["scratch", "text", "tokens"]


def test_a_dump_without_the_head_passes_with_a_warning():
    reference = llama()
    with pytest.warns(opcheck.UnverifiedWarning, match="not checked: lm_head"):
        opcheck.compare(dump_of(reference, IDS, only="^model"), reference=reference, inputs=IDS)


def test_a_dump_that_matches_too_little_says_what_it_held():
    reference = llama()
    has_no_verdict({}, reference, IDS, saying="It holds no tensor")
    other = dump_of(reference, IDS.flip(1), only=LAYERS)
    saying = r"no recorded tensor matches.*It holds 6 tensors: node_\w+ \["
    has_no_verdict(disguised(other), reference, IDS, saying=saying)
    first = dump_of(reference, IDS, only=r"layers\.0")
    has_no_verdict(disguised(first), reference, IDS, saying="too little.*model.layers.1")
    deep = llama(4).bfloat16()
    last = {"y": dump_of(deep, IDS)["lm_head"]}
    has_no_verdict(last, deep, IDS, saying="nothing was recorded for 37 matrix products")


def test_a_stated_dtype_and_precision_hold():
    reference = Blocks()
    model = Blocks()
    for each in model.modules():
        if isinstance(each, nn.Linear):
            each.register_forward_pre_hook(lambda _, x: x[0].half().float())
            each.weight.data = each.weight.data.half().float()
    dump = dump_of(model, X)
    advice = 'add  "precision": {"multiply": "'
    is_wrong_in("blocks.0.gate", dump, reference, X, also=None, saying=advice)
    agrees(dump, reference, X, precision={"multiply": "f16"})
    agrees(dump, reference, X, dtype=torch.float16)


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(ids).logits


def exported(model, x, path, **how):
    torch.onnx.export(model.eval(), (x,), path, verbose=False, **how)
    return path


def test_onnx(tmp_path):
    reference = llama()
    report = agrees(exported(Logits(reference), IDS, tmp_path / "a.onnx"), reference, IDS)
    assert len(report["cases"]) > 40
    wrong = changed(reference, "model.layers.1.self_attn", scaling=4.0)
    file = exported(Logits(wrong), IDS, tmp_path / "b.onnx")
    is_wrong_in("model.layers.1.self_attn", file, reference, IDS, saying="16 times the right")


def test_an_onnx_file_with_another_eps(tmp_path):
    reference = Blocks()
    graph = onnx.load(exported(reference, X, tmp_path / "a.onnx"))
    node = [each for each in graph.graph.node if each.op_type == "LayerNormalization"][2]
    next(each for each in node.attribute if each.name == "epsilon").f = 1e-4
    onnx.save(graph, tmp_path / "b.onnx")
    is_wrong_in("blocks.2.norm", tmp_path / "b.onnx", reference, X, saying="eps is 0.0001")


def test_files_that_cannot_be_read(tmp_path):
    for name, message in (
        ("a.onnx", "ONNX Runtime cannot run .*a.onnx"),
        ("a.safetensors", "a.safetensors: it is truncated, or not a safetensors file"),
        ("a.npz", "a.npz: it is not a .npz file"),
        ("a.pt", "a.pt: it is not a .npy file"),
    ):
        (tmp_path / name).write_bytes(b"no tensors in here")
        with pytest.raises(opcheck.SpecError, match=message):
            opcheck.compare(tmp_path / name, reference=Blocks(), inputs=X)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPCHECK_PYTHON", sys.executable)
    source = Path(__file__).with_name("small_models.py").read_text()
    Path("model.py").write_text(source[source.index("class Block(") :].split("\nX = ")[0])
    Path("model.py").write_text(
        "import torch\nfrom torch import nn\n" + Path("model.py").read_text()
    )
    np.savez("inputs.npz", x=X.double().numpy())
    saved(dump_of(Blocks(), X), Path("right.npz"))
    saved(dump_of(changed(Blocks(), "blocks.2", act=nn.GELU("tanh")), X), Path("wrong"))

    def run(*words):
        done = subprocess.run([program_path(), *words], capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    rest = "--reference", "torch:model.py:Blocks", "--inputs", "inputs.npz"
    code, text = run("compare", "right.npz", *rest)
    assert code == 0 and "the differences are rounding" in text and "add most: blocks." in text
    code, text = run("compare", "wrong/", *rest, "--json", "r.json")
    assert code == 1 and "The first wrong layer is blocks.2.act (model.py:" in text
    assert json.loads(Path("r.json").read_text())["first_wrong_layer"] == "blocks.2.act"
    assert run("report", "r.json") == (1, text)
    assert run("compare", "right.npz", *rest[:2]) == (
        2,
        "compare needs --inputs, a file with the arguments that the model was run on.\n",
    )
    assert run("compare", "right.npz", *rest, "--json", "right.npz")[0] == 2
