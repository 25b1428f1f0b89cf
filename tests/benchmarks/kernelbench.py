"""Checks KernelBench's problems against themselves at small sizes, and three wrong solutions
of level 1. Arguments: the folder of level1 to level3; patterns such as level2/1*."""

import ast
import collections
import sys
import time
import warnings
from pathlib import Path

import torch

import opcheck

TOLERANCE = 1e-4  # of KernelBench's own allclose, for f32
RANDOM = (torch.nn.modules.dropout._DropoutNd, torch.nn.MultiheadAttention, torch.nn.RNNBase)


def without_tail(y):
    """A last, partial tile that is never written."""
    flat = y.flatten().clone()
    flat[-max(1, len(flat) // 64) :] = 0
    return flat.reshape(y.shape)


FAULTS = {
    "zeros": lambda y: y * 0,
    "1% off": lambda y: (y * 1.01).to(y.dtype),
    "no tail": without_tail,
}


def cut_down(source, cap, batch):
    """Caps the sizes that a problem states, or with no cap quarters them, and makes its batch and
    its widest layers small."""
    tree = ast.parse(source)
    for statement in tree.body:
        is_model = isinstance(statement, ast.ClassDef) or (
            isinstance(statement, ast.FunctionDef) and not statement.name.startswith("get_")
        )
        is_batch = (
            isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "batch_size"
        )
        for node in ast.walk(statement):
            if (
                isinstance(node, ast.BinOp)
                and not is_model
                and not ast.unparse(node).strip("0123456789* ")
            ):
                node.left, node.right = ast.Constant(eval(ast.unparse(node))), ast.Constant(1)
        for node in ast.walk(statement):
            if isinstance(node, ast.Constant) and type(node.value) is int:
                if not is_model and is_batch:
                    node.value = min(node.value, batch)
                elif not is_model and cap is None:
                    node.value //= 4 if node.value >= 16 else 1
                elif not is_model:
                    node.value = min(node.value, cap)
                elif node.value == 4096:
                    node.value = 64
    return compile(ast.fix_missing_locations(tree), "problem", "exec")


def load(file):
    # A whole network would halve an image of 16 pixels to one, and normalise that.
    caps = [16, 32, None, 64, 128, 224, 256, 512, 1024][file.parent.name == "level3" :]
    for cap in caps:
        batch = 4 if cap == caps[0] else 2 if (cap or 0) < 100 else 1
        problem = {}
        try:
            torch.manual_seed(0)
            exec(cut_down(file.read_text(), cap, batch), problem)
            model, inputs = problem["Model"](*problem["get_init_inputs"]()), problem["get_inputs"]()
            for each in model.modules():
                each.training = each.training and not isinstance(each, RANDOM)
            with torch.no_grad():
                return model, tuple(inputs), model(*inputs)
        except (RuntimeError, ValueError, AssertionError, IndexError):
            continue
    return None


def spoilt(model, fault):
    return lambda *inputs: fault(model(*inputs))


def outcome_of(kernel, model, inputs):
    try:
        opcheck.check(kernel, reference=model, inputs=inputs, order=0)
    except opcheck.SpecError as error:
        return "refused", str(error)
    except AssertionError as error:
        return "failed" if "FAIL" in str(error) else "inconclusive", str(error)
    return "passed", ""


def main():
    warnings.simplefilter("ignore")
    counts = collections.Counter()
    for file in [
        x for part in sys.argv[2:] or ["level[123]/*"] for x in sorted(Path(sys.argv[1]).glob(part))
    ]:
        start = time.time()
        model, inputs, right = load(file) or (None, None, None)
        outcome, text = (
            outcome_of(model, model, inputs) if model is not None else ("not cut down", "")
        )
        counts[outcome] += 1
        if outcome != "passed" or time.time() - start > 5:
            title = f"{file.parent.name}/{file.stem}, {time.time() - start:.0f} s"
            print(f"{outcome}: {title}: {' '.join(text.split())[:300]}", flush=True)
        for name, fault in (
            FAULTS.items() if outcome == "passed" and file.parent.name == "level1" else ()
        ):
            wrong = outcome_of(spoilt(model, fault), model, inputs)[0]
            is_close = torch.allclose(fault(right), right, TOLERANCE, TOLERANCE)
            counts[f"{name}: {wrong} here, {'passed' if is_close else 'failed'} by allclose"] += 1
    for name, count in sorted(counts.items()):
        print(f"{count:4} {name}")


if __name__ == "__main__":
    main()
