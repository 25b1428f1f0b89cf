"""Whole models as their own references. Transformers is large, so these run only where it is."""

import copy

import pytest
import torch

import opcheck

transformers = pytest.importorskip("transformers")

SIZES = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "use_cache": False,
}


def model_of(family):
    torch.manual_seed(0)
    if family == "Llama":
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES))
    config = transformers.MixtralConfig(
        **SIZES, num_local_experts=4, experts_implementation="eager"
    )
    return transformers.MixtralForCausalLM(config)


@pytest.mark.parametrize("family", ["Llama", "Mixtral"])
def test_a_model_passes_and_one_wrong_gradient_is_named(family):
    reference = model_of(family)
    kernel = copy.deepcopy(reference)
    ids = torch.randint(96, (2, 9))
    assert opcheck.check(kernel, reference=reference, inputs=(ids,))["cases"][0]["order"] == 1

    norm = kernel.model.layers[1].input_layernorm

    def forward(x):
        weight = norm.weight.detach() + 1.1 * (norm.weight - norm.weight.detach())
        return weight * (x * (x.pow(2).mean(-1, True) + norm.variance_epsilon).rsqrt())

    norm.forward = forward
    with pytest.raises(AssertionError, match="wrong: dmodel_layers_1_input_layernorm_weight\n"):
        opcheck.check(kernel, reference=reference, inputs=(ids,))


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_decoder_layer_gets_a_verdict_in_bf16(attention):
    model = model_of("Llama").model.bfloat16()
    model.config._attn_implementation = attention
    layer, x = model.layers[0], torch.randn(2, 16, 32).bfloat16()
    inputs = {
        "hidden_states": x,
        "position_embeddings": model.rotary_emb(x, torch.arange(16)[None]),
    }
    opcheck.check(layer, reference=layer, inputs=inputs)
    wrong = copy.deepcopy(layer)
    wrong.mlp.act_fn = torch.nn.GELU()
    with pytest.raises(AssertionError, match="FAIL"):
        opcheck.check(wrong, reference=layer, inputs=inputs)
