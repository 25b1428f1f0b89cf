"""Small models for the tests of compare, and assertions on its verdict."""

import copy
import re
import warnings

import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

import opcheck

IDS = torch.randint(0, 96, (1, 16), generator=torch.Generator().manual_seed(1))


def llama(layers=3, attention="eager", kind=LlamaForCausalLM, **more):
    torch.manual_seed(0)
    sizes = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "attn_implementation": attention}
    more = {"use_cache": False, "initializer_range": 0.15} | more
    model = kind(LlamaConfig(num_hidden_layers=layers, **sizes, **heads, **more)).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight += torch.randn_like(weight) / 8 * ("norm" in name)
    return model


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.gate, self.up, self.down = nn.Linear(32, 48), nn.Linear(32, 48), nn.Linear(48, 32)
        self.act = nn.GELU()

    def forward(self, x):
        h = self.norm(x)
        return x + self.down(self.act(self.gate(h)) * self.up(h))


class Blocks(nn.Module):
    def __init__(self, count=3):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.Sequential(*(Block() for _ in range(count)))

    def forward(self, x):
        return self.blocks(x)


X = torch.randn(2, 12, 32, generator=torch.Generator().manual_seed(2))


def changed(model, path, **attributes):
    """A copy, in which one module has other attributes."""
    model = copy.deepcopy(model)
    for name, value in attributes.items():
        setattr(model.get_submodule(path), name, value)
    return model


def hooked(model, path, change):
    """A copy, in which one module's result is changed."""
    model = copy.deepcopy(model)
    model.get_submodule(path).register_forward_hook(lambda _, __, result: change(result))
    return model


def dump_of(model, *inputs, only=""):
    """The first result of each module whose path matches, in the order of their making."""
    dump = {}

    def keep(path, result):
        result = result[0] if isinstance(result, tuple | dict) else result
        dump[path or "result"] = result.detach().clone()

    handles = [
        module.register_forward_hook(lambda _, __, result, path=path: keep(path, result))
        for path, module in model.named_modules()
        if re.search(only, path)
    ]
    with torch.no_grad():
        model(*inputs)
    for each in handles:
        each.remove()
    return dump


def outcome(model, reference, inputs, keys):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", opcheck.UnverifiedWarning)
        try:
            return opcheck.compare(model, reference=reference, inputs=inputs, **keys), ""
        except opcheck.NotVerified as error:
            return error.report, str(error)


def agrees(model, reference, *inputs, **keys):
    __tracebackhide__ = True
    report, text = outcome(model, reference, inputs, keys)
    assert not text, text
    assert report["first_wrong_layer"] is None
    return report


def wrong_layers(report):
    return [each["name"] for each in report["cases"] if each["status"] == "failed"]


def is_wrong_in(layer, model, reference, *inputs, saying="", also=(), **keys):
    """`also` are all the other wrong layers, or None if there may be any."""
    __tracebackhide__ = True
    report, text = outcome(model, reference, inputs, keys)
    assert report["first_wrong_layer"] == layer, text
    assert also is None or set(wrong_layers(report)) == {layer or "(the model)", *also}, text
    assert re.search(saying, text, re.DOTALL), text
    return report


def has_no_verdict(model, reference, *inputs, saying, **keys):
    __tracebackhide__ = True
    report, text = outcome(model, reference, inputs, keys)
    assert report["summary"]["inconclusive"] > 0 and report["summary"]["failed"] == 0, text
    assert re.search(saying, text, re.DOTALL), text
    return report
