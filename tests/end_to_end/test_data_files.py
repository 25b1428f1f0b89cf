"""Tensors and paths as people have them."""

import json
import math
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

X = np.float32([[1.5, -0.25, 3], [0.5, 448, -2]])
BITS = (X.view("u4") >> 16).astype("u2")


def relu(x, expected=None, **keys):
    expected = X.clip(0).tolist() if expected is None else expected
    return {"op": "relu", "inputs": {"x": x}, "expect": {"out": {"values": expected}}} | keys


def save_safetensors(file, tensors):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, (dtype, array) in tensors.items():
        ends = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": ends}
        data += array.tobytes()
    text = json.dumps(header).encode()
    Path(file).write_bytes(len(text).to_bytes(8, "little") + text + data)


@pytest.fixture
def files(opcheck):
    np.savez("one.npz", X)
    np.savez_compressed("two.npz", x=np.asfortranarray(X), other=-X)
    fp8 = np.uint8([[0x3C, 0xA8, 0x44], [0x30, 0x7E, 0xC0]])
    tensors = {"a.weight": ("BF16", BITS), "b": ("F8_E4M3", fp8), "c": ("F16", X.astype("f2"))}
    save_safetensors("w.safetensors", tensors)
    np.save("u2.npy", BITS)
    np.save("i2.npy", BITS.view("i2"))
    np.save("u1.npy", fp8)
    for name in "w.safetensors", "two.npz":
        Path(f"cut_{name}").write_bytes(Path(name).read_bytes()[:-5])


def test_each_format_gives_the_same_tensor(opcheck, files):
    entries = [{"file": "one.npz"}, {"file": "two.npz"}, {"file": "two.npz", "tensor": "x"}]
    entries += [{"file": "w.safetensors", "tensor": name} for name in ("a.weight", "b", "c")]
    entries += [{"file": f"{code}.npy", "bits": "bf16"} for code in ("u2", "i2")]
    entries += [{"file": "u1.npy", "bits": "f8e4m3fn"}]
    cases = [relu(x, sweep={"dtype": ["f32", "bf16"]}) for x in entries]
    assert len(opcheck.cases("run", opcheck.spec(*cases))) == 18
    opcheck("run", opcheck.spec(relu({"file": "two.npz", "tensor": "other"})), code=1)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ({"file": "u2.npy", "dtype": "bf16"}, 'add "bits": "bf16"'),
        ({"file": "i2.npy", "dtype": "f16"}, 'add "bits": "f16"'),
        ({"file": "u1.npy", "dtype": "f8e5m2"}, 'add "bits": "f8e5m2"'),
        ({"file": "u1.npy", "bits": "bf16"}, "cannot be the bits of bf16"),
        ({"file": "w.safetensors"}, 'Name one with "tensor"'),
        ({"file": "w.safetensors", "tensor": "a.weigth"}, 'Did you mean "a.weight"'),
        ({"file": "one.npz", "tensor": "x"}, 'no tensor "x"'),
        ({"file": "cut_w.safetensors", "tensor": "c"}, "truncated"),
        ({"file": "cut_two.npz"}, "cut_two.npz"),
        ({"file": "absent.npz"}, "No such file"),
    ],
)
def test_a_file_that_is_ambiguous_or_damaged_is_refused(opcheck, files, x, message):
    assert message in opcheck("run", opcheck.spec(relu(x)), code=2)


def test_integers_may_be_numbers(opcheck):
    np.save("small.npy", np.uint16([3, 200]))
    np.save("large.npy", np.uint16([3, 512]))
    cases = (
        relu({"file": "small.npy"}, [3, 200]),
        relu({"file": "large.npy", "bits": False}, [3, 512]),
    )
    opcheck("run", opcheck.spec(*cases), "--dtype", "bf16")


@pytest.mark.parametrize("rows", [1, 9000])
def test_values_as_python_writes_them_whether_short_or_long(opcheck, rows):
    x = [[-math.inf, 2.5, math.nan, math.inf, True]] * rows
    expected = [[0, 2.5, "nan", "inf", 1]] * rows
    text = json.dumps({"cases": [relu({"values": x}, expected, order=0)]}, indent=1)
    Path("s.json").write_text(text.replace("true", "true, // a flag"))
    (case,) = opcheck.cases("run", "s.json")
    assert (
        case["spec"]["cases"][0]["inputs"]["x"]["values"]
        == [["-inf", 2.5, "nan", "inf", True]] * rows
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("[1, 2, 3]", "at [20000]: this row has 3 elements, but the first has 2"),
        ('[1, "two"]', "at [20000, 1]: expected a number"),
        ("[1, [2]]", "at [20000, 1]: expected a number"),
        ("3", "at [20000]: expected a list"),
        ("[1 2]", "not JSON"),
    ],
)
def test_a_fault_in_long_values_is_placed(opcheck, row, message):
    text = json.dumps({"cases": [{"op": "relu", "inputs": {"x": {"values": "V"}}}]})
    Path("s.json").write_text(text.replace('"V"', f"[{'[1, 2], ' * 20000}{row}]"))
    assert message in opcheck("list", "s.json", code=2)


def test_a_folder_whose_name_is_not_utf8(opcheck):
    folder = Path(os.fsdecode(b"caf\xe9"))
    folder.mkdir()
    shutil.copy(opcheck.kernels / "one_percent.so", folder)
    np.save(folder / "x.npy", np.ones([9, 20]))
    (folder / "k.py").write_text("def matmul(x, y): return x @ y")
    case = opcheck.matmul(impl=["numpy:k.py", "one_percent.so"], inputs={"x": {"file": "x.npy"}})
    spec = opcheck.spec(case | {"dims": {"K": 20, "N": 12}}, file=folder / "s.json")
    right, wrong = opcheck.cases("run", spec, code=1)
    assert (right["status"], wrong["causes"][0]["cause"]) == ("passed", "scaled")
    assert subprocess.run(wrong["repro"], shell=True).returncode == 1
    Path("saved.json").write_text(json.dumps(wrong["spec"]))
    opcheck("run", "saved.json", code=1)
    opcheck("hunt", spec, "--filter", "*.so", "--trials", 3, code=1)
