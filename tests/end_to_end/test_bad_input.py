"""Each limit, each kind of .npy file, and each accident ends cleanly."""

import json
import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest


def one_op(*statements):
    op = {"inputs": ["x"], "outputs": ["x1"], "define": statements}
    return json.dumps({"ops": {"f": op}, "cases": [{"op": "f", "inputs": {"x": [2]}}]})


def doubling_ops():
    ops = {
        f"f{n}": {"inputs": ["x"], "outputs": ["y"], "define": f"y = f{n - 1}(f{n - 1}(x))"}
        for n in range(1, 40)
    }
    return json.dumps(
        {
            "ops": {"f0": {"inputs": ["x"], "outputs": ["y"], "define": "y = x * x"}} | ops,
            "cases": [],
        }
    )


PAST_LIMITS = {
    "file size limit": lambda: " " * (65 << 20),
    "nesting limit": lambda: "[" * 100_000,
    "depth limit": lambda: one_op("x1 = x" + " + x" * 10_000),
    "definition limit": doubling_ops,
    "sweep limit": lambda: json.dumps(
        {"cases": [{"op": "relu", "sweep": {n: list(range(99)) for n in "abcdefghijk"}}]}
    ),
    "memory limit": lambda: json.dumps(
        {"cases": [{"op": "relu", "inputs": {"x": [10**6, 10**6]}}]}
    ),
    "element limit": lambda: json.dumps(
        {"cases": [{"op": "matmul", "dims": {"M": 2**32, "N": 2**32, "K": 0}}]}
    ),
    "rank limit": lambda: json.dumps({"cases": [{"op": "relu", "inputs": {"x": [1] * 99}}]}),
}


def capped(kind, size):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (size, size))}


@pytest.mark.parametrize("limit", PAST_LIMITS)
def test_past_a_limit_it_is_named(opcheck, limit):
    Path("spec.json").write_text(PAST_LIMITS[limit]())
    assert limit in opcheck("run", "spec.json", code=2)


@pytest.mark.parametrize("limit", PAST_LIMITS)
def test_past_a_limit_it_is_named_under_a_cap_on_memory(opcheck, plain_build, limit):
    Path("spec.json").write_text(PAST_LIMITS[limit]())
    assert limit in opcheck("run", "spec.json", code=2, **capped(resource.RLIMIT_AS, 256 << 20))


def test_the_memory_limit_can_be_moved(opcheck):
    spec = opcheck.spec({"op": "relu", "inputs": {"x": [100_000]}, "order": 0})
    assert "--memory" in opcheck("run", spec, "--memory", 0.001, code=2)
    opcheck("run", spec, "--memory", 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "spec.json", "--seed=-1"], "--seed takes a whole number"),
        (["run", "spec.json", "--str"], "unknown option --str"),
        (["run", "spec.json", "--shard", "0/2"], "--shard takes I/N"),
        (["run", "spec.json", "--impl", "cudaa"], 'Did you mean "cuda"?'),
        (["run", "spec.json", "--json", "spec.json"], "would overwrite the spec"),
        (["run", "spec.json", "--html", "spec.json/r.html"], "not a writable folder"),
        (["run", "absent.json"], "cannot read absent.json"),
        (["report", "spec.json"], "is not a JSON report"),
        (["rnu"], 'Did you mean "run"?'),
    ],
)
def test_bad_arguments(opcheck, words, message):
    opcheck.spec(opcheck.matmul())
    assert message in opcheck(*words, code=2)


def test_any_locale_and_any_path(opcheck):
    Path("größe und ß").mkdir()
    case = {"name": "größe", "op": "rms_norm", "inputs": {"x": [3, 9]}, "attrs": {"eps": 0.5}}
    opcheck.spec(case, file="größe und ß/a b.json")
    texts = {
        opcheck("run", "größe und ß", "-v", env=os.environ | {"LC_ALL": name})
        for name in ("C", "C.UTF-8", "de_DE.UTF-8", "none")
    }
    assert len(texts) == 1


def from_file(opcheck, values, **keys):
    case = {
        "op": "add_n",
        "inputs": {"xs": [{"file": "x.npy"}]},
        "order": 0,
        "expect": {"out": {"values": values}},
    }
    return opcheck.spec(case | keys)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_as_numpy_writes_it(opcheck, version):
    x = np.arange(24).reshape(2, 3, 4) - 5
    arrays = [x.astype(code) for code in ("<f8", ">f8", ">f4", "<f2", ">i8", "<i4", "i1", ">i2")]
    for array in [*arrays, np.asfortranarray(x * 0.5), x > 0, np.array(2.5), np.zeros((3, 0))]:
        with open("x.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
        opcheck("run", from_file(opcheck, array.tolist()))


def test_bf16_as_two_raw_bytes(opcheck):
    np.save("x.npy", np.array([0x3FC0, 0xC000], np.uint16).view("V2"))
    opcheck("run", from_file(opcheck, [1.5, -2], dtype="bf16"))


def test_damaged_npy_files_are_refused(opcheck):
    spec = from_file(opcheck, [1, 1])
    np.save("x.npy", np.array([{}, 1], object))
    assert "pickled" in opcheck("run", spec, code=2)
    np.save("x.npy", np.ones(2))
    os.truncate("x.npy", 130)
    assert "truncated" in opcheck("run", spec, code=2)


def test_a_full_disk_costs_neither_the_old_report_nor_the_others(opcheck):
    Path("r.html").write_text("old")
    spec = opcheck.spec(opcheck.matmul(order=0))
    assert "No space left" in opcheck(
        "run", spec, "--json", "/dev/full", "--junit", "r.xml", code=2
    )
    assert "</testsuites>" in Path("r.xml").read_text()
    opcheck("run", spec, "--json", "saved")
    assert "cannot write r.html" in opcheck(
        "report", "saved", "--html", "r.html", code=2, **capped(resource.RLIMIT_FSIZE, 4000)
    )
    assert Path("r.html").read_text() == "old"
    assert not list(Path().glob("*.part"))


def wait_until(condition):
    for _ in range(3000):
        if found := condition():
            return found
        time.sleep(0.02)
    raise TimeoutError


def is_running(process):
    try:
        return ") Z" not in Path(f"/proc/{process}/stat").read_text()
    except OSError:
        return False


@pytest.fixture
def hanging(opcheck):
    """A run whose first case has passed and whose second hangs; and the worker that hangs."""
    spec = opcheck.spec(opcheck.matmul(), opcheck.matmul("hang"), opcheck.matmul("lanes"))
    run = subprocess.Popen(
        [opcheck.program, "run", spec, "-j1", "--json", "r"], stdout=subprocess.PIPE, text=True
    )
    assert run.stdout.readline().startswith("PASS")

    def worker():
        children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
        paused = str({"x86_64": 34, "aarch64": 73}[os.uname().machine])
        return [
            int(each)
            for each in children
            if Path(f"/proc/{each}/syscall").read_text().split()[0] == paused
        ]

    yield run, wait_until(worker)[0]
    run.kill()


def test_ctrl_c_writes_what_finished(hanging):
    run, worker = hanging
    run.send_signal(signal.SIGINT)
    assert run.wait() == 3
    report = json.loads(Path("r").read_text())
    assert (report["summary"]["passed"], report["interrupted"]) == (1, "it was interrupted")
    assert not is_running(worker)


def test_a_killed_worker_costs_one_case(hanging):
    run, worker = hanging
    os.kill(worker, signal.SIGKILL)
    text = run.stdout.read()
    assert "SIGKILL" in text
    assert text.endswith("2 passed, 1 failed\n")


def test_workers_never_outlive_the_program(hanging):
    run, worker = hanging
    run.kill()
    assert wait_until(lambda: not is_running(worker))


def test_a_flood_of_output_is_cut(opcheck):
    (case,) = opcheck.cases("run", opcheck.spec(opcheck.matmul("flood")), "--timeout", 0.5, code=1)
    assert 0 < len(case["output"]) < 10_000
