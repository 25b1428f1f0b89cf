"""Liger's kernels as shipped, against Transformers and PyTorch, in Triton's interpreter."""

import copy
import os
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import opcheck

# Triton's own functions must not be made for the interpreter, since other tests share them.
pytest.importorskip("triton")
gemma = pytest.importorskip("transformers.models.gemma.modeling_gemma")
llama = pytest.importorskip("transformers.models.llama.modeling_llama")
small_models = pytest.importorskip("small_models")
with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
    liger = pytest.importorskip("liger_kernel.transformers")
    ops = pytest.importorskip("liger_kernel.ops")

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
LLAMA, GEMMA = llama.LlamaConfig(**SIZES), gemma.GemmaConfig(**SIZES)
LABELS = torch.tensor([3, -100, 95, 0, 17, 17])


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=["f32", "bf16"])
def normal(request, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")  # Liger imports some kernels at their first call.
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape).to(request.param)


def passes(kernel, **case):
    (result,) = opcheck.check(kernel, **case)["cases"]
    assert result["order"] == 1
    assert any("Triton's interpreter" in note for note in result["notes"])


def fails(match, kernel, **case):
    with pytest.raises(AssertionError, match=f"(?s)FAIL.*{match}"):
        opcheck.check(kernel, **case)


def test_rms_norm(normal):
    x = normal(2, 3, 32)
    kernel = liger.LigerRMSNorm(32).to(x.dtype)
    case = {"reference": llama.LlamaRMSNorm(32).to(x.dtype), "inputs": (x,)}
    passes(kernel, **case, may_overwrite=["cotangents"])
    fails("changed its input v_out", kernel, **case, may_overwrite=["inputs"])
    kernel.offset = 0.05
    fails("over budget", kernel, **case, may_overwrite=["cotangents"])


def test_layer_norm(normal):
    x = normal(2, 3, 32)
    kernel = liger.LigerLayerNorm(32, eps=1e-5).to(x.dtype)
    passes(kernel, reference=nn.LayerNorm(32).to(x.dtype), inputs=(x,))


def test_gated_mlps(normal):
    x = normal(2, 3, 32)
    swiglu, geglu = liger.LigerSwiGLUMLP(LLAMA).to(x.dtype), liger.LigerGEGLUMLP(GEMMA).to(x.dtype)
    passes(swiglu, reference=llama.LlamaMLP(LLAMA).to(x.dtype), inputs=(x,))
    passes(geglu, reference=gemma.GemmaMLP(GEMMA).to(x.dtype), inputs=(x,))
    fails("over budget", geglu, reference=llama.LlamaMLP(LLAMA).to(x.dtype), inputs=(x,))


def test_each_input_that_is_overwritten_must_be_named(normal):
    case = {"reference": lambda a, b: F.silu(a) * b, "inputs": (normal(6, 48), normal(6, 48))}
    passes(ops.LigerSiLUMulFunction, **case, may_overwrite=["a", "b"])
    fails("changed its input b", ops.LigerSiLUMulFunction, **case, may_overwrite=["a"])


def test_rope_has_a_wrong_second_derivative(normal):
    q, k = normal(2, 2, 5, 16), normal(2, 1, 5, 16)
    case = {
        "reference": llama.apply_rotary_pos_emb,
        "inputs": (q, k, *llama.LlamaRotaryEmbedding(LLAMA)(q, torch.arange(5)[None])),
        "no_grad": ["cos", "sin"],
        "may_overwrite": ["q", "k", "cotangents"],
    }
    passes(liger.liger_rotary_pos_emb, **case)
    fails("d2v_out0: .* over budget", liger.liger_rotary_pos_emb, **case, order=2)


def test_cross_entropy(normal):
    case = {"reference": nn.CrossEntropyLoss(), "inputs": (normal(6, 96), LABELS)}
    passes(liger.LigerCrossEntropyLoss(), **case, may_overwrite=["input"])


def test_fused_linear_cross_entropy_gives_no_gradient_to_a_head_that_is_trained_alone(normal):
    def reference(weight, x, labels):
        return F.cross_entropy(F.linear(x, weight).float(), labels)

    kernel = liger.LigerFusedLinearCrossEntropyLoss()
    case = {"reference": reference, "inputs": (normal(96, 32) / 6, normal(6, 32), LABELS)}
    passes(kernel, **case, no_grad=["weight"])
    fails("dweight, with dx not wanted.*all zeros", kernel, **case)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_patched_model_layer_by_layer(dtype):
    reference = small_models.llama(2)
    model = copy.deepcopy(reference)
    for layer in model.model.layers:
        for name, new in (
            ("input_layernorm", liger.LigerRMSNorm(64)),
            ("post_attention_layernorm", liger.LigerRMSNorm(64)),
            ("mlp", liger.LigerSwiGLUMLP(model.config)),
        ):
            new.load_state_dict(layer.get_submodule(name).state_dict())
            setattr(layer, name, new)
    small_models.agrees(model.to(dtype), reference, small_models.IDS, order=1)
    model.model.layers[1].input_layernorm.offset = 0.05
    small_models.is_wrong_in("model.layers.1.input_layernorm", model, reference, small_models.IDS)
