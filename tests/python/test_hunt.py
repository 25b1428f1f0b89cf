"""Hunts from example tensors and a reference: each wrong kernel passes its example."""

import operator
import os
import signal
import time

import jax.numpy as jnp
import pytest
import torch
from torch import nn

import opcheck

R = torch.randn


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def summary(kernel, reference, inputs, trials=40, **case):
    report = opcheck.hunt(
        kernel, reference=reference, inputs=inputs, trials=trials, **{"order": 0} | case
    )
    return report["cases"][0]["hunt"]


def failure(kernel, reference, inputs, trials=150, **case):
    opcheck.check(kernel, reference=reference, inputs=inputs, **{"order": 0} | case)
    with pytest.raises(opcheck.NotVerified) as raised:
        summary(kernel, reference, inputs, trials, **case)
    (result,) = raised.value.report["cases"]
    assert result["status"] == "failed"
    return result


def calls_of(reference, inputs, trials=40, **case):
    """The arguments that a right kernel is called with."""
    seen = []

    def kernel(*arguments):
        seen.append([each.detach().clone() for each in arguments])
        return reference(*arguments)

    summary(kernel, reference, inputs, trials, **case)
    return seen


def test_axes_that_go_together_stay_equal_and_the_others_change():
    seen = calls_of(lambda x, w, b: x @ w + b, (R(8, 8), R(8, 8), R(8)))
    assert all(x.shape[1] == w.shape[0] and w.shape[1:] == b.shape for x, w, b in seen)
    assert any(len({*x.shape, *b.shape}) == 3 for x, _, b in seen)


def test_axes_that_keep_a_ratio_change_together():
    def reference(x, scale):
        return x * scale.repeat_interleave(4, -1)

    seen = calls_of(reference, (R(3, 20), R(3, 5)))
    assert all(x.shape[1] == 4 * scale.shape[1] for x, scale in seen)
    assert len({x.shape[1] for x, _ in seen}) > 3


def test_a_module_keeps_its_sizes():
    layer = nn.Linear(6, 5)
    varied = summary(nn.Linear(6, 5), layer, (R(4, 6),), 15)["covered"]
    assert [name for name in varied if ".shape" in name] == ["input.shape[0]"]


def test_an_index_stays_in_range_and_gets_duplicates():
    def lookup(table, ids):
        return table[ids]

    class Overwrites(torch.autograd.Function):
        @staticmethod
        def forward(ctx, table, ids):
            ctx.save_for_backward(table, ids)
            return table[ids]

        @staticmethod
        def backward(ctx, g):
            table, ids = ctx.saved_tensors
            return torch.zeros_like(table).index_copy(0, ids, g), None

    inputs = R(500, 4), torch.tensor([7, 300, 41])
    assert all(((ids >= 0) & (ids < len(table))).all() for table, ids in calls_of(lookup, inputs))
    found = failure(Overwrites, lookup, inputs, order=1)
    (ids,) = [each["values"] for each in found["inputs"] if each["name"] == "ids"]
    assert len(set(ids)) < len(ids)


def test_the_ignored_label_is_tried():
    def reference(logits, labels):
        return nn.functional.cross_entropy(logits, labels)

    def counts_every_row(logits, labels):
        return nn.functional.cross_entropy(logits, labels, reduction="sum") / len(labels)

    inputs = R(6, 9), torch.randint(9, (6,))
    assert "ignored" in failure(counts_every_row, reference, inputs)["hunt"]["found"]


def prefix_sums(x, lengths):
    return torch.stack([row[:n].sum() for row, n in zip(x, lengths.tolist(), strict=True)])


def masked_sums(x, lengths):
    return (x * (torch.arange(x.shape[1]) < lengths[:, None])).sum(1)


@pytest.mark.parametrize("reference", [prefix_sums, masked_sums])
def test_lengths_keep_to_their_room_and_meet_the_edge_of_a_page(reference):
    def loses_a_full_page(x, lengths):
        return masked_sums(x, torch.where(lengths % 16 == 0, lengths - 16, lengths))

    inputs = R(3, 70), torch.tensor([50, 21, 37])
    seen = [(x, n) for x, n in calls_of(reference, inputs) if n.numel() and x.shape[1]]
    assert all(n.min() >= 1 and n.max() <= x.shape[1] for x, n in seen)
    assert any(n.max() == x.shape[1] for x, n in seen)
    failure(loses_a_full_page, reference, inputs)


def test_offsets_keep_dividing_their_axis():
    def reference(x, ends):
        return torch.cat([part.cumsum(0) for part in x.split(ends.diff().tolist())])

    seen = calls_of(reference, (R(20), torch.tensor([0, 4, 13, 20])))
    assert all(e[0] == 0 and e[-1] == len(x) and (e.diff() >= 0).all() for x, e in seen)
    assert len({len(x) for x, _ in seen}) > 3


def test_what_no_example_has_by_chance_is_kept():
    def reference(x, table, shares):
        return x * table * shares

    inputs = R(5, 8), R(5, 4).repeat(1, 2), R(5, 8).softmax(-1)
    for _, table, shares in calls_of(reference, inputs, vary="values"):
        assert torch.equal(table[:, :4].nan_to_num(), table[:, 4:].nan_to_num())
        assert shares.isnan().any() or torch.allclose(shares.sum(-1), torch.ones(5))


def test_the_references_warnings_on_shapes_of_the_hunts_own_are_not_shown(recwarn):
    def kernel(x):
        return (x - x.mean(-1, keepdim=True)).square().sum(-1) / (x.shape[-1] - 1)

    summary(kernel, lambda x: x.var(-1), (R(4, 9),), vary="shapes")
    assert [str(each.message) for each in recwarn] == []


def test_a_positive_example_does_not_hide_a_wrong_sign():
    failure(lambda x: x.clamp(min=0) * 2, lambda x: x.abs() * 2, (torch.rand(4, 9),))


def test_operands_are_broadcast_together_if_asked():
    def reference(x, w, b):
        return x * (w + b)

    def kernel(x, w, b):
        return x * (w + b) * (2 if len(x) > len(w) == len(b) else 1)

    inputs = R(4, 6), R(4, 6), R(4, 6)
    summary(kernel, reference, inputs)
    assert (
        "x [2, 1]; w [1, 1]; b [1, 1]"
        in failure(kernel, reference, inputs, vary=["shapes", "broadcasting"])["hunt"]["found"]
    )


def test_a_nan_must_stay_in_its_row():
    def leaks(x):
        return x.sum(-1) + 0 * x.roll(1, 0).sum(-1)

    found = failure(leaks, lambda x: x.sum(-1), (R(6, 5),))
    assert found["causes"][0]["cause"] == "nan_leak"


def test_strides_are_tried_and_may_be_declined():
    def ignores_strides(x):
        return x.as_strided(x.shape, (x.shape[1], 1)) * 2

    assert "layout: x" in failure(ignores_strides, lambda x: x * 2, (R(4, 6),))["hunt"]["found"]
    summary(lambda x: x.view(-1).view(x.shape) * 2, lambda x: x * 2, (R(4, 6),))


def test_it_learns_what_a_kernel_declines():
    def kernel(x):
        assert x.shape[1] % 32 == 0, "the width must be a multiple of 32"
        return x * 2

    hunt = summary(kernel, lambda x: x * 2, (R(4, 64),), 150)
    assert 0 < hunt["set_aside_for"]["AssertionError: the width must be a multiple of 32"] < 30


def test_a_hunt_that_tried_too_little_is_no_pass():
    def kernel(x):
        assert x.shape == (4, 6)
        return x * 2

    with pytest.raises(AssertionError, match=r"(?s)INCONCLUSIVE.*covered too little"):
        summary(kernel, lambda x: x * 2, (R(4, 6),), 60)
    summary(kernel, lambda x: x * 2, (R(4, 6),), 20, vary="values")


def test_it_goes_on_and_reports_each_fault_once():
    def two_faults(x):
        e = x.exp()
        return e / e[:, :32].sum(-1, keepdim=True)

    hunt = failure(two_faults, lambda x: x.softmax(-1), (R(4, 20),))["hunt"]
    found = [hunt["found"], *(each["found"] for each in hunt["further"])]
    assert sorted("values of x" in each for each in found) == [False, True]
    assert "x [1, 33]" in found


def test_a_signature_rules_out_attributes_and_inputs():
    def rms_norm(x, w):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * w

    def either(x, w=None, eps=1e-6):
        return nn.functional.rms_norm(x, x.shape[-1:], w, eps)

    def varied(kernel):
        case = {"op": "rms_norm", "inputs": {"x": [4, 8], "weight": [8]}, "order": 0, "trials": 30}
        return opcheck.hunt(kernel, **case)["cases"][0]["hunt"]["covered"].keys()

    assert varied(rms_norm) & {"weight", "eps", "axis"} == set()
    assert varied(either) & {"weight", "eps", "axis"} == {"weight", "eps"}


def test_a_jax_reference():
    def reference(x, w):
        return jnp.tanh(x) @ w

    inputs = jnp.asarray(R(4, 8).numpy()), jnp.asarray(R(8, 3).numpy())
    found = failure(lambda x, w: reference(x[:, :8], w[:8]), reference, inputs, 12)
    assert found["hunt"]["found"] == "x [1, 9]; w [9, 1]"


def test_a_child_process_contains_a_crash_and_a_hang():
    def wild(x):
        if len(x) > 4:
            os.kill(os.getpid(), signal.SIGKILL)
        return x * 2

    found = failure(wild, lambda x: x * 2, (R(4, 6),), 20, order=1, isolate=True)
    assert "SIGKILL" in found["reason"]
    assert found["hunt"]["found"] == "x [5, 1]"
    assert found["causes"][0]["cause"] == "crash"
    with pytest.raises(opcheck.NotVerified, match=r"did not return within 0\.2 s") as hung:
        opcheck.check(lambda x: time.sleep(600), reference=torch.relu, inputs=(R(3),), isolate=0.2)
    assert hung.value.report["cases"][0]["causes"][0]["cause"] == "timeout"


def test_jax_gets_a_new_process():
    inputs = (jnp.asarray(R(5).numpy()),)
    opcheck.check(operator.neg, reference=operator.neg, inputs=inputs, isolate=True)
    with pytest.raises(opcheck.SpecError, match="pickle"):
        opcheck.check(lambda x: jnp.tanh(x), reference=jnp.tanh, inputs=inputs, isolate=True)


def test_experts_that_a_loop_tests_for_are_places():
    def reference(x, w, ids):
        out = torch.zeros_like(x)
        for expert, weight in enumerate(w):
            out = out + (ids == expert)[:, None] * x * weight
        return out

    summary(lambda x, w, ids: x * w[ids], reference, (R(9, 3), R(4, 3), torch.randint(4, (9,))))


def test_no_derivative_is_asked_for_where_there_is_none():
    def entropy(p):
        return torch.xlogy(p, p).sum(-1)

    summary(entropy, entropy, (torch.rand(4, 6),), 60, order=1, vary="values")


def test_an_error_that_the_reference_shares_on_extreme_values_is_no_fault():
    def reference(x):
        return x.logsumexp(-1)

    hunt = summary(reference, reference, (R(4, 50),), 120, vary="values", order=1)
    assert any("has the same error" in reason for reason in hunt["set_aside_for"])
    found = failure(lambda x: reference(x.clamp(min=-1e6)), reference, (R(4, 50),), vary="values")
    assert "values of x" in found["hunt"]["found"]
