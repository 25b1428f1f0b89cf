"""Checks each differentiable f32 entry of PyTorch's OpInfo database against itself, at order 1, on
its largest small sample. Arguments: parts of names, to run only those."""

import collections
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db

import opcheck
from opcheck.importing.nests import leaves

SMALL = 2000


def size_of(sample):
    return sum(each.numel() for _, each in leaves([sample.input, sample.args, sample.kwargs]))


def outcome_of(entry):
    torch.manual_seed(0)
    samples = list(entry.sample_inputs("cpu", torch.float32, requires_grad=True))
    sample = max((each for each in samples if size_of(each) <= SMALL), key=size_of, default=None)
    sample = sample or min(samples, key=size_of)

    def function(x, args, kwargs):
        return entry.op(x, *args, **kwargs)

    inputs = sample.input, sample.args, sample.kwargs
    named = leaves(dict(zip(["x", "args", "kwargs"], inputs, strict=True)))
    fixed = [".".join(map(str, path)) for path, each in named if not each.requires_grad]
    try:
        report = opcheck.check(function, reference=function, inputs=inputs, no_grad=fixed)
    except opcheck.SpecError as error:
        return "refused", str(error)
    except AssertionError as error:
        return "failed" if "FAIL" in str(error) else "inconclusive", str(error)
    return "verified" if report["cases"][0]["order"] == 1 else "order 0 only", ""


def main():
    warnings.simplefilter("ignore")
    counts = collections.Counter()
    for entry in op_db:
        is_wanted = not sys.argv[1:] or any(part in entry.full_name for part in sys.argv[1:])
        if (
            is_wanted
            and entry.supports_autograd
            and torch.float32 in entry.supported_backward_dtypes("cpu")
        ):
            outcome, text = outcome_of(entry)
            counts[outcome] += 1
            if outcome != "verified":
                print(f"{outcome}: {entry.full_name}: {' '.join(text.split())[:300]}", flush=True)
    print(f"PyTorch {torch.__version__}, {counts.total()} entries: {dict(counts)}")


if __name__ == "__main__":
    main()
