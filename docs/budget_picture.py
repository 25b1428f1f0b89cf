"""Draws budget.png, and prints the numbers of the worked example in budget.md.

It needs opcheck, NumPy and Matplotlib.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

K = 1024


def matmul(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The wrong kernel: it rounds its operands to TF32."""
    x, y = (((a.view(np.int32) + 0x1000) & ~0x1FFF).view(np.float32) for a in (x, y))
    return x @ y


def tensors_of_its_failure() -> dict[str, np.ndarray]:
    case = {"op": "matmul", "impl": f"numpy:{__file__}", "dims": {"M": 48, "N": 48, "K": K}}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spec.json").write_text(json.dumps({"cases": [case]}))
        subprocess.run(["opcheck", "run", "spec.json", "--dump", "dump"], cwd=folder)
        return {each.stem: np.load(each) for each in Path(folder).rglob("*.npy")}


def main() -> None:
    saved = tensors_of_its_failure()
    x, y = saved["x"].astype(np.float32), saved["y"].astype(np.float32)
    exact, budget = saved["out.expected"], saved["out.allowed"]
    right = np.cumsum(x[:, :, None] * y, axis=1, dtype=np.float32)[:, -1]
    errors = abs(right - exact), abs(saved["out"] - exact)
    squares = np.square(x[0] * y[:, 0]).sum()
    print(f"S {exact[0, 0]:.3g}, Q {squares:.3g}, budget {budget[0, 0]:.2g}")
    print(f"errors {errors[0][0, 0]:.2g} and {errors[1][0, 0]:.2g}")

    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    axes.axhline(1e-2, color="black", linestyle="--", label="A tolerance of 0.01")
    axes.scatter(exact, errors[1], 3, "tab:red", label="Errors of a TF32 kernel")
    axes.scatter(exact, budget, 3, "black", label="The error budget")
    axes.scatter(exact, errors[0], 3, "tab:blue", label="Errors of a right kernel")
    axes.set(yscale="log", ylim=(1e-8, 0.1), xlabel="Exact value of the element", ylabel="Error")
    figure.legend(loc="outside right upper", markerscale=3, frameon=False)
    figure.savefig(Path(__file__).with_name("budget.png"), dpi=110)


if __name__ == "__main__":
    main()
