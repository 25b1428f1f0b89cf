"""opcheck.check on modules also compares them layer by layer."""

import copy

import pytest
import torch
from small_models import IDS, Blocks, X, changed, hooked, llama
from torch import nn
from verdicts import fails, passes

import opcheck


def test_a_deep_bf16_module_with_one_wrong_layer():
    reference = Blocks(30).bfloat16()
    passes(copy.deepcopy(reference), reference, X.bfloat16(), order=0)
    wrong = hooked(reference, "blocks.7.up", lambda y: y * 1.02)
    case = fails(wrong, reference, X.bfloat16(), order=0, saying="blocks.7.up")
    assert case["first_wrong_layer"] == "blocks.7.up"
    assert {each["kind"] for each in case["checks"] if each["status"] == "failed"} == {"layer"}


@pytest.mark.parametrize("isolate", [False, True])
def test_the_layer_and_its_cause_are_named(isolate):
    reference = llama()
    wrong = changed(reference, "model.layers.1.self_attn", scaling=1.0)
    saying = "model.layers.1.self_attn.*a scale is 1, where the reference has 0.25"
    case = fails(wrong, reference, IDS, order=0, isolate=isolate, saying=saying)
    assert case["first_wrong_layer"] == "model.layers.1.self_attn"


def test_a_layer_that_is_wrong_only_in_the_backward_pass():
    reference = Blocks()
    wrong = hooked(reference, "blocks.1.act", lambda y: y.detach() + (y - y.detach()) * 1.05)
    passes(wrong, reference, X, order=0)
    assert fails(wrong, reference, X, order=1)["first_wrong_layer"] == "blocks.1.act"


def test_a_hunt_does_not_list_the_parameters():
    reference = Blocks()
    wrong = hooked(reference, "blocks.1.act", lambda y: y * (1 if y.shape[1] == 12 else 1.5))
    with pytest.raises(opcheck.NotVerified) as raised:
        opcheck.hunt(wrong, reference=reference, inputs=(X,), order=0, trials=20)
    message = str(raised.value)
    assert "blocks.1.act" in message and message.count("weight") < 3, message


def test_an_edge_filter_on_a_smooth_image():
    """Its partial sums grow large before they cancel."""
    torch.manual_seed(0)
    layer = nn.Conv2d(3, 8, 16, stride=16, bias=False).requires_grad_(False)
    layer.weight.copy_(torch.linspace(1, -1, 16)[:, None] + torch.randn(8, 3, 16, 16) / 64)
    image = 2 + torch.randn(1, 3, 64, 64) / 64

    def in_one_chain(x, terms=768):
        windows = nn.functional.unfold(x, 16, stride=16).unflatten(1, (3, 256)).transpose(1, 2)
        weights = layer.weight.flatten(2).transpose(1, 2).flatten(1)
        total = torch.zeros(1, 8, 16)
        for window, weight in zip(windows.flatten(1, 2)[0, :terms], weights.T, strict=False):
            total += weight[:, None] * window
        return total.unflatten(2, (4, 4))

    opcheck.compare(in_one_chain, reference=layer, inputs=(image,))
    with pytest.raises(opcheck.NotVerified):
        opcheck.compare(lambda x: in_one_chain(x, 767), reference=layer, inputs=(image,))
