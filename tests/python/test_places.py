"""A trace knows the module and the line that each of its steps came from."""

import json

import jax.numpy as jnp
import torch

import opcheck


class Gate(torch.nn.Module):
    def forward(self, x):
        return torch.tanh(x)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 4), Gate())

    def forward(self, x):
        return self.layers(x).exp()


def two_lines(x):
    y = jnp.tanh(x)
    return jnp.exp(y)


def place_of(function, report):
    """Of the step that calls this function of the language."""
    spec = report["cases"][0]["spec"]
    [op] = (json.loads(spec) if isinstance(spec, str) else spec)["ops"].values()
    [step] = [line.split(" = ")[0] for line in op["define"] if f" {function}(" in line]
    [place] = [each for each in op["places"] if step in each["steps"]]
    return place["module"], place["file"], place["line"]


def line_in(function, number):
    return "test_places.py", function.__code__.co_firstlineno + number


def test_in_pytorch():
    model = Model()
    report = opcheck.check(model, reference=model, inputs=(torch.randn(3, 4),))
    assert place_of("tanh", report) == ("layers.1", *line_in(Gate.forward, 1))
    assert place_of("exp", report) == ("", *line_in(Model.forward, 1))


def test_in_jax():
    report = opcheck.check(two_lines, reference=two_lines, inputs=(jnp.linspace(-1, 1, 8),))
    assert place_of("tanh", report) == ("", *line_in(two_lines, 1))
    assert place_of("exp", report) == ("", *line_in(two_lines, 2))
