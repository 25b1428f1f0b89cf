"""Checks each differentiable f32 entry of PyTorch's OpInfo database against itself, at order 1, on
its largest small sample."""

import argparse
import collections
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map

import opcheck
from opcheck.importing.nests import leaves

SMALL = 5000


def size_of(sample):
    return sum(each.numel() for _, each in leaves([sample.input, sample.args, sample.kwargs]))


def plant_zeros_and_ties(tensor):
    """A third of the elements and one whole row become zero, and a third equal their neighbour."""
    if not tensor.requires_grad or tensor.layout != torch.strided or 0 in tensor.stride():
        return
    values, lot = tensor.detach().flatten().clone(), torch.randint(3, (tensor.numel(),))
    values = torch.where(lot == 1, values.roll(1), values).masked_fill(lot == 0, 0)
    tensor.data.copy_(values.reshape(tensor.shape))
    if tensor.dim() > 1 and tensor.numel() > tensor.shape[-1] > 0:
        tensor.data[(0,) * (tensor.dim() - 1)] = 0


def with_slip(function, in_gradient):
    """A kernel whose results, or else whose gradients, are 1% too large."""

    def slip(x):
        if not isinstance(x, torch.Tensor) or not (x.is_floating_point() or x.is_complex()):
            return x
        if not in_gradient:
            return x * 1.01
        x = x.clone()
        if x.requires_grad:
            x.register_hook(lambda gradient: gradient * 1.01)
        return x

    return lambda x, args, kwargs: tree_map(slip, function(x, args, kwargs))


def missed_slips(function, **keys):
    for order, part in enumerate(["value", "gradient"]):
        try:
            opcheck.check(with_slip(function, order), reference=function, order=order, **keys)
        except AssertionError as error:
            if "FAIL" in str(error):
                continue
        yield part


def outcome_of(entry, with_zeros, with_slips):
    torch.manual_seed(0)
    samples = list(entry.sample_inputs("cpu", torch.float32, requires_grad=True))
    sample = max((each for each in samples if size_of(each) < SMALL), key=size_of, default=None)
    sample = sample or min(samples, key=size_of)

    def function(x, args, kwargs):
        return entry.op(x, *args, **kwargs)

    inputs = sample.input, sample.args, sample.kwargs
    named = list(leaves(dict(zip(["x", "args", "kwargs"], inputs, strict=True))))
    for _, each in named if with_zeros else ():
        plant_zeros_and_ties(each)
    fixed = [".".join(map(str, path)) for path, each in named if not each.requires_grad]
    try:
        report = opcheck.check(function, reference=function, inputs=inputs, no_grad=fixed)
    except opcheck.SpecError as error:
        return "refused", str(error)
    except AssertionError as error:
        return "failed" if "FAIL" in str(error) else "inconclusive", str(error)
    if report["cases"][0]["order"] == 0:
        return "order 0 only", ""
    missed = list(missed_slips(function, inputs=inputs, no_grad=fixed)) if with_slips else []
    return "missed a slip" if missed else "verified", " and ".join(missed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="run only the entries whose names contain one")
    parser.add_argument("--zeros", action="store_true", help="put exact zeros and ties in the data")
    parser.add_argument("--slips", action="store_true", help="also try kernels that are 1%% off")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    counts = collections.Counter()
    for entry in op_db:
        is_wanted = not options.parts or any(part in entry.full_name for part in options.parts)
        if (
            is_wanted
            and entry.supports_autograd
            and torch.float32 in entry.supported_backward_dtypes("cpu")
        ):
            outcome, text = outcome_of(entry, options.zeros, options.slips)
            counts[outcome] += 1
            if outcome != "verified":
                print(f"{outcome}: {entry.full_name}: {' '.join(text.split())[:300]}", flush=True)
    print(f"PyTorch {torch.__version__}, {counts.total()} entries: {dict(counts)}")


if __name__ == "__main__":
    main()
