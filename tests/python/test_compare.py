"""opcheck.compare on two PyTorch models."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from small_models import (
    IDS,
    Block,
    Blocks,
    X,
    agrees,
    changed,
    has_no_verdict,
    hooked,
    is_wrong_in,
    llama,
)
from torch import nn
from transformers import DynamicCache

import opcheck

both_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_sdpa_in_any_dtype_differs_from_eager_attention_by_rounding(dtype, order):
    report = agrees(llama(attention="sdpa").to(dtype), llama(), IDS, order=order)
    names = {each["name"]: each for each in report["cases"]}
    assert {"model.layers.2.self_attn", "model.layers.0.mlp.act_fn", "lm_head"} <= names.keys()
    assert {each["order"] for each in names["lm_head"]["checks"]} == {0, order}
    assert report["model"]["not_covered"] == []
    depth = [each for each in report["model"]["depth"] if each["order"] == 0]
    assert all(each["own_error"] <= each["budget"] for each in depth)
    assert depth[-1]["total_error"] > depth[-1]["own_error"] > 0


@both_dtypes
def test_each_wrong_layer_is_found_on_its_own_inputs(dtype):
    wrong = changed(llama(6, "sdpa"), "model.layers.1.self_attn", scaling=1.0)
    wrong = changed(wrong, "model.layers.4.input_layernorm", variance_epsilon=1.0).to(dtype)
    is_wrong_in(
        "model.layers.1.self_attn",
        *(wrong, llama(6), IDS),
        also=["model.layers.4.input_layernorm"],
        saying=r"eps is 1, .*first wrong layer is model.layers.1.self_attn "
        r"\(modeling_llama.py:\d+\): a scale is 1, where the reference has 0.25",
    )


def test_the_last_layer_is_checked_as_sharply_as_the_first():
    reference = Blocks(30).bfloat16()
    for path in "blocks.0.down", "blocks.29.down":
        is_wrong_in(path, hooked(reference, path, lambda y: y * 1.008), reference, X.bfloat16())


def without_bias(layer):
    other = nn.Linear(layer.in_features, layer.out_features, bias=False)
    other.weight = layer.weight
    return other


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        ("act", lambda _: nn.GELU("tanh"), "GELU is computed by the tanh approximation"),
        ("act", lambda _: nn.SiLU(), "the activation function is SiLU"),
        ("norm", lambda x: changed(x, "", eps=1e-3), "eps is 0.001, where the reference has 1e-05"),
        ("norm", lambda x: changed(x, "", eps=1e-12), "eps is missing or far smaller"),
        ("up", without_bias, "the addition of blocks.1.up.bias is left out"),
        ("up", lambda x: hooked(x, "", lambda y: y * 1.25), "is 1.25 times the right result"),
        ("up", lambda x: hooked(x, "", lambda y: y.half().float()), "f16"),
    ],
)
def test_causes(part, change, cause):
    reference = Blocks()
    new = change(copy.deepcopy(reference.blocks[1].get_submodule(part)))
    wrong = changed(reference, "blocks.1", **{part: new})
    is_wrong_in(f"blocks.1.{part}", wrong, reference, X, saying=f"small_models.py:.*{cause}")


def test_a_fault_between_modules_belongs_to_their_parent():
    class Unnormalised(Block):
        def forward(self, x):
            return x + self.down(self.act(self.gate(self.norm(x))) * self.up(x))

    reference = Blocks()
    is_wrong_in("blocks.1", changed(reference, "blocks.1", __class__=Unnormalised), reference, X)


class FusedBlock(nn.Module):
    """With other names, and one product for two."""

    def __init__(self, block, activation=F.gelu):
        super().__init__()
        self.ln, self.out, self.activation = block.norm, block.down, activation
        self.both = nn.Linear(32, 96)
        self.both.load_state_dict(
            {
                k: torch.cat([x, block.up.state_dict()[k]])
                for k, x in block.gate.state_dict().items()
            }
        )

    def forward(self, x):
        gate, up = self.both(self.ln(x)).chunk(2, -1)
        return x + self.out(self.activation(gate) * up)


def fused(reference, wrong=None):
    model = nn.Sequential(*map(FusedBlock, copy.deepcopy(reference).blocks))
    if wrong is not None:
        model[wrong].activation = lambda x: F.gelu(x) * 1.1
    return model


@both_dtypes
def test_fused_and_renamed_modules_make_longer_spans(dtype):
    reference = Blocks()
    agrees(fused(reference).to(dtype), reference, X, order=1)
    is_wrong_in("blocks.1", fused(reference, 1).to(dtype), reference, X)


def convolutions():
    torch.manual_seed(0)
    stages = [
        nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        for _ in range(3)
    ]
    for _, norm, _ in stages:
        norm.running_mean.normal_(std=0.2)
        norm.running_var.uniform_(0.1, 0.5)
    return nn.Sequential(*stages).eval(), torch.randn(2, 8, 10, 10)


@both_dtypes
def test_a_module_that_keeps_its_name_but_does_more_is_no_fault(dtype):
    reference, x = convolutions()
    folded = copy.deepcopy(reference)
    for stage in folded:
        stage[0], stage[1] = nn.utils.fuse_conv_bn_eval(stage[0], stage[1]), nn.Identity()
    agrees(folded.to(dtype), reference, x)
    folded[1][0].bias.data += 0.25
    is_wrong_in("1.0", folded, reference, x, also=None, saying="parameter 1.0.bias differs")


def test_modules_that_work_in_place_and_keep_statistics():
    reference, x = convolutions()
    model = copy.deepcopy(reference.train())
    before = copy.deepcopy(model.state_dict())
    agrees(model, reference, x, order=1)
    is_wrong_in("2.1", changed(model, "2.1", momentum=0.01), reference, x, saying="running_mean")
    for each in model, reference:
        assert all(torch.equal(x, before[name]) for name, x in each.state_dict().items())
        assert all(x.grad is None for x in each.parameters())
        assert not any(x._forward_hooks or x._forward_pre_hooks for x in each.modules())


def test_weights_and_buffers_that_differ_are_named():
    reference = llama()
    model = copy.deepcopy(reference).bfloat16()
    model.model.layers[1].mlp.up_proj.weight.data[3, :2] += 0.5
    saying = "up_proj.weight differs from the reference's in 2 of 6,144 elements"
    is_wrong_in("model.layers.1.mlp.up_proj", model, reference, IDS, saying=saying)

    model = copy.deepcopy(reference)
    weight = model.model.layers[2].self_attn.o_proj.weight
    weight.data = weight.data.T.contiguous()
    is_wrong_in("model.layers.2.self_attn.o_proj", model, reference, IDS, saying="transposed")

    model = llama(rope_theta=5e5)
    is_wrong_in("model.rotary_emb", model, reference, IDS, saying="buffer .*inv_freq differs")


def test_a_damaged_weight_fails_though_these_inputs_do_not_reach_it():
    reference = llama()
    model = copy.deepcopy(reference)
    model.model.embed_tokens.weight.data[min(set(range(96)) - set(IDS[0].tolist()))] = 0
    is_wrong_in("model.embed_tokens", model, reference, IDS, saying="but a weight differs")


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return gradient * 1.05


@both_dtypes
def test_a_fault_of_the_backward_pass_alone(dtype):
    reference = llama(4)
    paths = "model.layers.2.post_attention_layernorm", "model.layers.0.mlp.act_fn"
    wrong = hooked(hooked(reference, paths[0], Scaled.apply), paths[1], Scaled.apply).to(dtype)
    agrees(wrong, reference, IDS)
    saying = "backward pass.*the gradient of .* is 1.05 times"
    is_wrong_in(paths[0], wrong, reference, IDS, order=1, also=paths[1:], saying=saying)


def test_a_gradient_that_is_cut_off():
    reference = Blocks()
    wrong = hooked(reference, "blocks.1.act", torch.detach)
    is_wrong_in("blocks.1", wrong, reference, X, order=1, also=None)


def test_a_trained_parameter_without_a_counterpart_leaves_a_gap():
    reference = Blocks()
    model = copy.deepcopy(reference)
    model.unit = nn.Parameter(torch.ones(()))
    model.register_forward_hook(lambda module, _, y: y * module.unit)
    has_no_verdict(model, reference, X, order=1, saying="the model's unit, so their gradients")


def decoding(model, shift=0):
    def decode(ids):
        cache = DynamicCache()
        parts = [model(ids[:, :12], past_key_values=cache, use_cache=True).logits]
        for at in range(12, ids.shape[1]):
            place = torch.tensor([[at + shift]])
            step = model(ids[:, [at]], past_key_values=cache, use_cache=True, position_ids=place)
            parts.append(step.logits)
        return torch.cat(parts, 1)

    return decode


@both_dtypes
def test_decoding_with_a_cache_against_one_pass(dtype):
    reference, model = llama(), llama(attention="sdpa").to(dtype)
    report = agrees(decoding(model), lambda ids: reference(ids).logits, IDS)
    assert len(report["cases"]) > 40
    is_wrong_in("model.rotary_emb", decoding(model, 1), lambda ids: reference(ids).logits, IDS)


@both_dtypes
def test_one_step_of_decoding_on_a_given_cache(dtype):
    reference, cache = llama(use_cache=True), DynamicCache()
    with torch.no_grad():
        reference(IDS[:, :15], past_key_values=cache)
    inputs = {"input_ids": IDS[:, 15:], "past_key_values": cache}
    model = llama(attention="sdpa", use_cache=True).to(dtype)
    opcheck.compare(model, reference=reference, inputs=inputs)
    wrong = changed(model, "model.layers.2.self_attn", scaling=0.5)
    with pytest.raises(opcheck.NotVerified) as raised:
        opcheck.compare(wrong, reference=reference, inputs=inputs)
    assert raised.value.report["first_wrong_layer"] == "model.layers.2.self_attn"
    assert cache.get_seq_length() == 15 and cache.layers[0].keys.dtype == torch.float32


@pytest.mark.parametrize(("dtype", "order"), [(torch.float32, 0), (torch.bfloat16, 1)], ids=str)
def test_a_compiled_model_is_recorded_though_it_has_run_before(dtype, order):
    reference = Blocks(2)
    model = torch.compile(copy.deepcopy(reference).to(dtype), fullgraph=True)
    with torch.set_grad_enabled(order > 0):
        before = model(X.to(dtype))
    report = agrees(model, reference, X, order=order)
    names = {x["name"]: x["order"] for x in report["cases"]}
    assert names["blocks.1.act"] == order
    with torch.set_grad_enabled(order > 0):
        assert torch.equal(model(X.to(dtype)), before)


def test_a_wrong_compiled_model():
    reference = Blocks(2)
    wrong = hooked(reference, "blocks.0.act", Scaled.apply)
    is_wrong_in("blocks.0.act", torch.compile(wrong, backend="aot_eager"), reference, X, order=1)


def test_a_fault_that_hooks_hide():
    class FastPath(Block):
        def forward(self, x):
            return super().forward(x) * (1 if self.act._forward_hooks else 1.001)

    reference = Blocks()
    wrong = changed(reference, "blocks.1", __class__=FastPath)
    is_wrong_in("", wrong, reference, X, saying="out, without hooks.*Recording changed")


def test_the_fast_path_of_pytorchs_own_transformer():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 4, 48, batch_first=True)
    reference = nn.TransformerEncoder(layer, 2).eval()
    agrees(copy.deepcopy(reference), reference, X)
    wrong = changed(reference, "layers.1.norm1", eps=1e-3)
    is_wrong_in("layers.1.norm1", wrong, reference, X)


def test_autocast():
    reference = Blocks()
    model = copy.deepcopy(reference)
    model.forward = torch.autocast("cpu")(model.forward)
    assert agrees(model, reference, X)["cases"][0]["dtype"] == "bf16"


def test_too_long_a_span_in_bf16_is_no_pass():
    reference = Blocks(10)
    weights = copy.deepcopy(reference).bfloat16()
    flat = torch.export.export(weights, (X.bfloat16(),)).module()
    has_no_verdict(flat, reference, X, saying="nothing was recorded for 30 matrix products")
    agrees(torch.export.export(reference, (X,)).module(), reference, X)


def test_a_reference_that_the_trace_misses_a_part_of_gives_no_failure():
    import ctypes

    def by_another_library(y):
        copied = torch.zeros_like(y)
        ctypes.memmove(copied.data_ptr(), y.data_ptr(), y.nbytes)
        return copied

    reference = hooked(Blocks(), "blocks.1.down", by_another_library)
    has_no_verdict(Blocks(), reference, X, saying="different results from the reference")


def test_a_model_that_raises_fails():
    with pytest.raises(opcheck.NotVerified, match=r"(?s)the model raised ZeroDivisionError"):
        opcheck.compare(lambda x: 1 / 0, reference=Blocks(), inputs=(X,))


def test_the_model_is_called_twice_whatever_the_verdict():
    reference = Blocks()
    for factor, check in (1, agrees), (2, lambda *x: is_wrong_in("blocks.0", *x)):
        calls = []
        check(
            hooked(reference, "blocks.0", lambda y, k=factor, c=calls: c.append(1) or y * k),
            reference,
            X,
        )
        assert len(calls) == 2


RANK = """
import sys, torch, torch.distributed as dist
from small_models import *
rank = int(sys.argv[1])
dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
reference = Blocks()
model = changed(reference, "blocks.1.norm", eps=1e-5 if rank == 0 else 1e-2)
model.register_forward_hook(lambda *_: dist.barrier())
model = torch.nn.parallel.DistributedDataParallel(model)
print(outcome(model, reference, (X + rank,), {"order": 1})[0]["first_wrong_layer"])
model(X).sum().backward()
dist.barrier()
"""


def test_each_rank_of_a_distributed_job_gets_its_own_verdict(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{Path(__file__).parent}:{Path(opcheck.__file__).parents[1]}")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = [
        subprocess.Popen([sys.executable, "-c", RANK, rank, tmp_path / "s"], stdout=subprocess.PIPE)
        for rank in "01"
    ]
    said = [each.communicate(timeout=600)[0].split()[-1] for each in ranks]
    assert said == [b"None", b"blocks.1.norm"] and [x.returncode for x in ranks] == [0, 0]


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        (3, {}, "must be a model, a dict of tensors or a path"),
        ("absent.npz", {}, "there is no file or folder .*absent.npz"),
        (Blocks(), {"order": 2}, "order 0 or 1"),
        ({}, {"order": 1}, "has no backward pass"),
        (Blocks(), {"precision": {"multiply": "tf33"}}, "tf33"),
        (Blocks(), {"inputs": {"x": [2, 32]}}, "x is a shape"),
        (Blocks(), {"inputs": (X[..., :5],)}, "the reference raised"),
    ],
)
def test_bad_arguments(model, keys, message):
    with pytest.raises(opcheck.SpecError, match=message):
        opcheck.compare(model, **{"reference": Blocks(), "inputs": (X,)} | keys)
