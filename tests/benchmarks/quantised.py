"""The smallest faults that scaled_matmul shows in each format, as a Markdown table."""

import functools
import inspect

import torch

import opcheck
from opcheck.frameworks.torch_ops import scaled_matmul

ROWS, LENGTH = 256, 4096
STORED = {"gptq": [LENGTH // 8, ROWS], "awq": [LENGTH, ROWS // 8], "q4_0": [ROWS, LENGTH // 2]}
PLACES = [5, 77_777, 234_567, 400_001, 1_000_003]


def report_of(function, name, dtype):
    inputs = {"x": [16, LENGTH], "w": STORED.get(name, [ROWS, LENGTH])}
    attrs = {"format": name} | ({"block": 128} if name in ("fp8", "int8") else {})
    case = {"op": "scaled_matmul", "inputs": inputs, "attrs": attrs, "dtype": dtype, "order": 0}
    try:
        return opcheck.check(function, framework="torch", **case)["cases"][0]
    except opcheck.NotVerified as error:
        return error.report["cases"][0]


def misreading(tensor, place):
    """A code is off by one step; a scale by 1 / 16, or by one step if it is coarser."""

    @functools.wraps(scaled_matmul)
    def wrong(*arguments, **keywords):
        call = inspect.signature(scaled_matmul).bind(*arguments, **keywords).arguments
        given = call[tensor]
        bits = given.clone().view(getattr(torch, f"int{8 * given.element_size()}"))
        sixteenth = {torch.float32: 1 << 19, torch.float16: 1 << 6, torch.bfloat16: 1 << 3}
        bits.view(-1)[place % bits.numel()] ^= sixteenth.get(given.dtype, 1)
        conventions = call.pop("conventions")
        return scaled_matmul(**call | conventions | {tensor: bits.view(given.dtype)})

    return wrong


def main():
    print("| Format | Results | All off by | One off by | One code | One scale |")
    print("|---|---|---|---|---|---|")
    names = ["fp8", "int8", "mxfp8", "mxfp4", "nvfp4", "gptq", "awq", "q8_0", "q4_0"]
    for name in names:
        dtype = "f32" if name[0] == "q" else "bf16"
        case = report_of(scaled_matmul, name, dtype)
        assert case["status"] == "passed"
        [check] = [each for each in case["checks"] if each["kind"] == "reference"]
        sign = "≥ " if check.get("rough") else ""
        faults = check["smallest_fault"], check["smallest_lone_fault"]
        figures = [f"{sign}{100 * fault:.2g}%" for fault in faults]
        for tensor in ("w", "w_scale"):
            cases = [report_of(misreading(tensor, place), name, dtype) for place in PLACES]
            figures.append(f"{sum(x['status'] == 'failed' for x in cases)} of {len(cases)} found")
        print(f"| `{name}` | {dtype} |", " | ".join(figures), "|", flush=True)


if __name__ == "__main__":
    main()
